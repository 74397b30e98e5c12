#include "cli/command.h"

#include <charconv>

#include "client/defaults.h"
#include "core/log.h"
#include "core/polling.h"
#include "core/text.h"
#include "meta/protocol/dataset_name.h"
#include "meta/protocol/protocol.h"

namespace stokefs::cli {
namespace {

constexpr double kMaxSeconds = 1e9;
constexpr Duration kQuietWait = 1s;
constexpr uint64_t kLeastRate =
    1 * kMiB;  // Below this, one blob takes as long as a store's silence.

template <class Assign>
auto non_empty(Assign assign) {
  return [assign](const std::string& given) -> Result<void> {
    if (given.empty()) {
      return fail(Errc::invalid, "it must not be empty");
    }
    assign(given);
    return {};
  };
}

}  // namespace

Option writable_option(std::optional<std::string>& volume) {
  return {.name = "--writable",
          .value_name = "VOLUME",
          .help =
              "Let programs change the datasets as shown. With =VOLUME the changes are kept in "
              "that scratch volume, and else in a temporary one",
          .take = [&volume](const std::string& name) -> Result<void> {
            volume = name;
            return name.empty() ? Result<void>() : check_dataset_name(name, "volume");
          },
          .may_lack_value = true,
          .is_attached = true};
}

Option flag(std::string name, bool& given, std::string help) {
  return {.name = std::move(name), .help = std::move(help), .take = [&given](const std::string&) {
            given = true;
            return Result<void>();
          }};
}

Option text(std::string name, std::string value_name, std::string& value, std::string help) {
  return {std::move(name), std::move(value_name), std::move(help),
          non_empty([&value](const std::string& given) { value = given; })};
}

Option texts(std::string name, std::string value_name, std::vector<std::string>& values,
             std::string help) {
  return {.name = std::move(name),
          .value_name = std::move(value_name),
          .help = std::move(help),
          .take =
              [&values](const std::string& given) {
                values.push_back(given);
                return Result<void>();
              },
          .most = kAnyNumber};
}

Option size(std::string name, std::optional<uint64_t>& bytes, uint64_t least_bytes,
            std::string help) {
  return {std::move(name), "SIZE", std::move(help),
          [&bytes, least_bytes](const std::string& given) -> Result<void> {
            const uint64_t parsed = TRY(parse_size(given));
            if (parsed < least_bytes) {
              return fail(Errc::invalid, "{} is less than the least allowed, {}",
                          format_size(parsed), format_size(least_bytes));
            }
            bytes = parsed;
            return {};
          }};
}

Option count(std::string name, std::optional<uint64_t>& number, uint64_t most, std::string help) {
  return {std::move(name), "N", std::move(help),
          [&number, most](const std::string& given) -> Result<void> {
            number = parse_number<uint64_t>(given);
            if (!number || *number == 0 || *number > most) {
              return fail(Errc::invalid, "{} is not a whole number from 1 to {}", quote(given),
                          most);
            }
            return {};
          }};
}

Option seconds(std::string name, Duration& time, std::string_view help) {
  return {std::move(name), "SECONDS", fmt::format("{} (default {})", help, time / 1s),
          [&time](const std::string& given) -> Result<void> {
            double count = 0;
            const char* end = given.data() + given.size();
            if (std::from_chars(given.data(), end, count).ptr != end ||
                !(count > 0 && count <= kMaxSeconds)) {
              return fail(Errc::invalid, "{} is not a number of seconds above 0", quote(given));
            }
            time = std::chrono::ceil<Duration>(std::chrono::duration<double>(count));
            return {};
          }};
}

Option duration(std::string name, uint32_t& time_s, std::string help) {
  return {std::move(name), "TIME", std::move(help),
          [&time_s](const std::string& given) -> Result<void> {
            time_s = static_cast<uint32_t>(TRY(parse_duration(given)).count());
            return {};
          }};
}

Option rate(std::string name, std::optional<uint64_t>& bytes_per_s, std::string help) {
  Option option = size(std::move(name), bytes_per_s, kLeastRate, std::move(help));
  option.value_name = "RATE";
  option.take = [take = option.take](const std::string& given) {
    return take(given.ends_with("/s") ? given.substr(0, given.size() - 2) : given);
  };
  return option;
}

Option replicas_option(uint8_t& replicas, std::string help) {
  return {"--replicas", "N", std::move(help),
          [&replicas](const std::string& given) -> Result<void> {
            std::optional<uint64_t> number;
            TRY(count("", number, meta_rpc::kMaxReplicas, "").take(given));
            replicas = static_cast<uint8_t>(number.value_or(0));
            return {};
          }};
}

Option transport_option(TransportChoice& choice) {
  return {"--transport", "auto|tcp|rdma",
          "What carries file data (default auto: RDMA where both ends have it, else TCP)",
          [&choice](const std::string& given) -> Result<void> {
            if (given == "auto") {
              choice = TransportChoice::automatic;
            } else if (given == "tcp" || given == "rdma") {
              choice = given == "tcp" ? TransportChoice::tcp : TransportChoice::rdma;
            } else {
              return fail(Errc::invalid, "{} is not auto, tcp or rdma", quote(given));
            }
            return {};
          }};
}

Option json_flag(bool& given) {
  return flag("--json", given, "Print JSON");
}

Option metrics_option(std::optional<Address>& address) {
  return {"--metrics", "HOST:PORT", "Serve /metrics for Prometheus, and /healthz, there",
          [&address](const std::string& given) -> Result<void> {
            address = TRY(Address::parse(given));
            return {};
          }};
}

Option command_argument(std::vector<std::string>& words) {
  return texts("COMMAND...", "", words, "A program and its arguments, after --").required();
}

Option cluster_option(ClusterChoice& choice) {
  return text("--cluster", "FILE", choice.flag,
              "The cluster file (default $STOKEFS_CLUSTER, else the embedded cluster's)");
}

Option listen_option(ListenOptions& network) {
  return {"--listen", "HOST:PORT",
          "Where to listen; HOST may be an interface, and port 0 picks a free one (default "
          "127.0.0.1:0)",
          [&network](const std::string& given) -> Result<void> {
            network.listen = TRY(Address::parse(given));
            return {};
          }};
}

Option advertise_option(ListenOptions& network) {
  return {"--advertise", "HOST[:PORT]", "The address to tell others, if not the one listened on",
          [&network](const std::string& given) -> Result<void> {
            network.advertise = given;
            TRY(advertised_address(network, network.listen));
            return {};
          }};
}

std::vector<CommandEntry> all_commands() {
  return {up_command(),
          down_command(),
          run_command(),
          agent_command(),
          stage_command(),
          load_command(),
          mount_command(),
          umount_command(),
          ls_command(),
          get_command(),
          verify_command(),
          rm_command(),
          pin_command(),
          unpin_command(),
          {"scratch", "Create, list and remove writable volumes, for checkpoints"},
          scratch_create_command(),
          scratch_ls_command(),
          scratch_rm_command(),
          drain_command(),
          status_command(),
          stats_command(),
          top_command(),
          profile_command(),
          warm_command(),
          plan_command(),
          bench_command(),
          doctor_command(),
          grant_command(),
          revoke_command(),
          du_command(),
          retire_command(),
          backup_command(),
          meta_command(),
          store_command(),
          manual_command()};
}

Result<Path> ClusterChoice::path() const {
  return chosen_cluster_path(flag);
}

Result<ClusterFile> ClusterChoice::read() const {
  return read_chosen_cluster(flag);
}

Result<ClusterFile> ClusterChoice::await(Duration patience) const {
  const Path file = TRY(path());
  // A file that is being copied here is empty at first.
  const auto is_settled = [&] {
    const auto content = read_small_file(file);
    return content ? !content->empty() : content.error().code != Errc::not_found;
  };
  if (!poll_until(is_settled, std::min(patience, kQuietWait))) {
    log::info("waiting for the cluster file {}", quote(file.native()));
    poll_until(is_settled, patience - kQuietWait);
  }
  return read();
}

}  // namespace stokefs::cli
