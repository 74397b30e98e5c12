#include <sys/ioctl.h>
#include <unistd.h>

#include <nlohmann/json.hpp>
#include <ranges>

#include "cli/command.h"
#include "cli/load_state.h"
#include "cli/output.h"
#include "client/cluster.h"
#include "client/mount_table.h"
#include "core/text.h"
#include "fs/observe/sample.h"
#include "meta/protocol/volume_protocol.h"

namespace stokefs::cli {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr Duration kStorePatience = 1s;
constexpr Duration kMountPatience = 2s;
constexpr size_t kShownJobs = 20;

struct Moment {
  Deadline taken;
  Deadline stores_asked;  // Later, if a mount has kept it waiting.
  std::map<Id, wire::ActivityData> stores;
  std::map<Path, Result<observe::SampleData>> mounts;
};

struct JobRates {
  double weight = 0;
  uint64_t read_bytes = 0;
  uint64_t written_bytes = 0;
  uint64_t queued_us = 0;  // On the store where it is most.
};

std::string rate_in(const Json& row, const char* key) {
  return row[key].is_null() ? "?" : format_size(row[key].get<uint64_t>()) + "/s";
}

// For the stretch between two moments.
class Frame {
 public:
  Frame(const Moment& before, const Moment& after)
      : before_(before),
        after_(after),
        seconds_(Seconds(after.taken - before.taken).count()),
        store_seconds_(Seconds(after.stores_asked - before.stores_asked).count()) {}

  Json stores(const wire::CatalogData& catalog) const {
    Json rows = Json::array();
    for (const wire::StoreInfoData& store : catalog.stores) {
      Json& row = rows.emplace_back(Json{{"number", rows.size() + 1},
                                         {"address", store.address},
                                         {"state", store.up ? "up" : "down"},
                                         {"used_bytes", store.used_bytes},
                                         {"capacity_bytes", store.capacity_bytes},
                                         {"read_bytes_per_s", nullptr},
                                         {"written_bytes_per_s", nullptr},
                                         {"queued_bytes", nullptr}});
      if (before_.stores.contains(store.id) && after_.stores.contains(store.id)) {
        const wire::ActivityData& first = before_.stores.at(store.id);
        const wire::ActivityData& last = after_.stores.at(store.id);
        row["read_bytes_per_s"] =
            rate(minus_or_zero(last.read_bytes, first.read_bytes), store_seconds_);
        row["written_bytes_per_s"] =
            rate(minus_or_zero(last.written_bytes, first.written_bytes), store_seconds_);
        row["queued_bytes"] = last.queued_bytes;
      }
    }
    return rows;
  }

  [[nodiscard]] Json jobs(const std::map<Id, std::string>& labels) const {
    const auto name_of = [](const wire::JobUseData& use) {
      return std::tuple(use.job, use.grant, use.is_background);
    };
    std::map<std::tuple<std::string, Id, bool>, JobRates> sums;
    for (const auto& [store, earlier] : before_.stores) {
      const auto later = after_.stores.find(store);
      for (size_t i = 0; later != after_.stores.end() && i < later->second.jobs.size(); ++i) {
        const wire::JobUseData& last = later->second.jobs[i];
        const auto found = std::ranges::find(earlier.jobs, name_of(last), name_of);
        const wire::JobUseData first = found == earlier.jobs.end() ? wire::JobUseData() : *found;
        JobRates& sum = sums[name_of(last)];
        sum.weight = last.weight;
        sum.read_bytes += minus_or_zero(last.read_bytes, first.read_bytes);
        sum.written_bytes += minus_or_zero(last.written_bytes, first.written_bytes);
        sum.queued_us = std::max(sum.queued_us, minus_or_zero(last.queued_us, first.queued_us));
      }
    }
    std::multimap<uint64_t, Json, std::greater<>> busiest;
    for (const auto& [name, sum] : sums) {
      const auto& [job, grant, is_background] = name;
      if (sum.read_bytes + sum.written_bytes > 0) {
        busiest.emplace(sum.read_bytes + sum.written_bytes,
                        Json{{"job", job},
                             {"grant", digest_json(grant)},
                             {"label", labels.contains(grant) ? labels.at(grant) : ""},
                             {"background", is_background},
                             {"weight", sum.weight},
                             {"read_bytes_per_s", rate(sum.read_bytes, store_seconds_)},
                             {"written_bytes_per_s", rate(sum.written_bytes, store_seconds_)},
                             {"queued_share", share(sum.queued_us * 1000, store_seconds_)}});
      }
    }
    Json rows = Json::array();
    for (const auto& [bytes, row] : busiest) {
      rows.push_back(row);
    }
    return rows;
  }

  [[nodiscard]] Json mounts() const {
    Json rows = Json::array();
    const auto is_silent = [](const Result<observe::SampleData>& sample) {
      return !sample && sample.error().code == Errc::timed_out;
    };
    for (const auto& [point, last] : after_.mounts) {
      const auto first = before_.mounts.find(point);
      if (first == before_.mounts.end()) {
        continue;
      }
      if (first->second && last) {
        rows.push_back(mount_row(point, *first->second, *last));
      } else if (is_silent(last) || (last && is_silent(first->second))) {
        Json& row = rows.emplace_back(mount_row(point, {}, {}));
        for (Json& value : row) {
          value = nullptr;
        }
        row["mountpoint"] = point.native();
        row["state"] = "silent";
      }
    }
    return rows;
  }

  [[nodiscard]] double seconds() const { return seconds_; }

 private:
  [[nodiscard]] Json mount_row(const Path& point, const observe::SampleData& first,
                               const observe::SampleData& last) const {
    const RequestCounts requests = observe::requests_between(first, last);
    const RequestCounts::Kind& reads = requests.of(RequestKind::read);
    return {
        {"mountpoint", point.native()},
        {"state", "up"},
        {"fetched_bytes_per_s",
         rate(minus_or_zero(last.fetched_bytes, first.fetched_bytes), seconds_)},
        {"peers", last.peers},
        {"peer_fetched_bytes_per_s",
         rate(minus_or_zero(last.peer_fetched_bytes, first.peer_fetched_bytes), seconds_)},
        {"peer_served_bytes_per_s",
         rate(minus_or_zero(last.peer_served_bytes, first.peer_served_bytes), seconds_)},
        {"written_bytes_per_s", rate(requests.of(RequestKind::write).bytes.sum, seconds_)},
        {"reads_per_s", rate(reads.microseconds.count(), seconds_)},
        {"metadata_per_s", rate(requests.of(RequestKind::metadata).microseconds.count(), seconds_)},
        {"read_p99_seconds", static_cast<double>(reads.microseconds.percentile(99)) / 1e6},
        {"waited_share", share(requests.busy_ns, seconds_)}};
  }

  [[nodiscard]] static uint64_t rate(uint64_t count, double seconds) {
    return static_cast<uint64_t>(static_cast<double>(count) / seconds);
  }
  [[nodiscard]] static double share(uint64_t nanoseconds, double seconds) {
    return std::min(1.0, static_cast<double>(nanoseconds) / 1e9 / seconds);
  }

  const Moment& before_;
  const Moment& after_;
  double seconds_;
  double store_seconds_;
};

std::string table_of(const Json& list, const std::vector<std::string>& heads,
                     const std::function<std::vector<std::string>(const Json&)>& cells,
                     size_t most = SIZE_MAX) {
  std::vector<std::vector<std::string>> rows{heads};
  for (size_t i = 0; i < std::min(list.size(), most); ++i) {
    rows.push_back(cells(list[i]));
  }
  return list.empty() ? "" : "\n" + format_table(rows);
}

std::string tables_of(const Json& frame) {
  std::string text;
  using Cells = std::vector<std::string>;
  text += table_of(
      frame["stores"], {"STORE", "ADDRESS", "STATE", "READ", "WRITE", "QUEUED", "USED"},
      [](const Json& row) -> Cells {
        return {row["number"].dump(),
                row["address"],
                row["state"],
                rate_in(row, "read_bytes_per_s"),
                rate_in(row, "written_bytes_per_s"),
                row["queued_bytes"].is_null() ? "?" : format_size(row["queued_bytes"]),
                format_size(row["used_bytes"]) + " of " + format_size(row["capacity_bytes"])};
      });
  text += table_of(
      frame["jobs"], {"JOB", "GRANT", "LABEL", "WEIGHT", "READ", "WRITE", "QUEUED"},
      [](const Json& row) -> Cells {
        return {
            printable(row["job"].get<std::string>()) + (row["background"] ? " (background)" : ""),
            row["grant"].is_null() ? "-" : row["grant"].get<std::string>().substr(0, 12),
            row["label"].get<std::string>().empty() ? "-"
                                                    : printable(row["label"].get<std::string>()),
            fmt::format("{:.3g}", row["weight"].get<double>()),
            rate_in(row, "read_bytes_per_s"),
            rate_in(row, "written_bytes_per_s"),
            percent(row["queued_share"])};
      },
      kShownJobs);
  text += table_of(frame["on_demand"], {"ON DEMAND", "MISSING", "LOADERS", "STATE"},
                   [](const Json& row) -> Cells {
                     return {row["dataset"], format_size(row["missing_bytes"]),
                             std::to_string(row["loaders"].size()), load_in_words(row)};
                   });
  text += table_of(
      frame["volumes"], {"VOLUME", "USED", "UNDRAINED", "DRAINER"}, [](const Json& row) -> Cells {
        return {row["name"], format_size(row["used_bytes"]), format_size(row["undrained_bytes"]),
                row["has_drainer"] ? "yes" : "no"};
      });
  text +=
      table_of(frame["mounts"],
               {"FETCH", "FROM PEERS", "TO PEERS", "WRITE", "READS/S", "METADATA/S", "READ P99",
                "WAITED", "MOUNT"},
               [](const Json& row) -> Cells {
                 const std::string point = printable(row["mountpoint"].get<std::string>());
                 if (row["state"] == "silent") {
                   return {"?", "?", "?", "?", "?", "?", "?", "?", point + " (does not answer)"};
                 }
                 return {rate_in(row, "fetched_bytes_per_s"),
                         rate_in(row, "peer_fetched_bytes_per_s"),
                         rate_in(row, "peer_served_bytes_per_s"),
                         rate_in(row, "written_bytes_per_s"),
                         row["reads_per_s"].dump(),
                         row["metadata_per_s"].dump(),
                         short_time(row["read_p99_seconds"]),
                         percent(row["waited_share"]),
                         point};
               });
  return text;
}

// On a terminal it replaces the last view, and what does not fit is cut off.
void show(std::string_view view, bool is_first) {
  winsize screen{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &screen) != 0) {
    fmt::print("{}{}", is_first ? "" : "\n", view);
    return;
  }
  const size_t width = screen.ws_col == 0 ? view.size() : screen.ws_col;
  fmt::print("\33[H\33[2J");
  for (size_t line = 1; line != screen.ws_row && !view.empty(); ++line) {
    const size_t end = view.find('\n');
    fmt::print("{:.{}}\n", view.substr(0, end), width);
    view.remove_prefix(end + 1);
  }
}

class Top final : public Command {
 public:
  std::vector<Option> options() override {
    return {texts("MOUNTPOINT...", "", points_,
                  "Mounts to show (default: all of this node's that you may read)"),
            seconds("--interval", interval_, "The time between two views"),
            count("--count", views_, UINT32_MAX, "End after so many views"),
            flag("--json", json_, "Print each view as a line of JSON")};
  }

  Result<void> run(const ClusterChoice& choice) override {
    for (const std::string& point : points_) {
      chosen_.push_back(TRY(observe::mount_point_of(point)));
    }
    for (const auto& [point, sample] : observe::sample_mounts(chosen_, kMountPatience)) {
      if (!sample && sample.error().code != Errc::timed_out) {
        return sample.error();
      }
    }
    const ClusterFile file = TRY(choice.read());
    const auto cluster = TRY(Cluster::connect(file));
    cluster->watcher().watch();
    Moment before = look(*cluster);
    for (uint64_t view = 0; view < views_.value_or(UINT64_MAX); ++view) {
      cluster->loop().run_for(before.taken + interval_ - Clock::now());
      Moment after = look(*cluster);
      const Frame frame(before, after);
      const Json json{{"unix_s", std::time(nullptr)},
                      {"seconds", frame.seconds()},
                      {"stores", frame.stores(cluster->catalog())},
                      {"jobs", frame.jobs(labels(*cluster, after))},
                      {"volumes", volumes(*cluster)},
                      {"on_demand", loads(*cluster)},
                      {"mounts", frame.mounts()}};
      if (json_) {
        print_json(json);
      } else {
        show(fmt::format(
                 "StokeFS at {}, {}{}\n{}", cluster->meta().address().text(),
                 local_time(std::time(nullptr)),
                 cluster->watcher().contact() ? "" : ": the metadata service does not answer",
                 tables_of(json)),
             view == 0);
      }
      if (std::fflush(stdout) != 0) {
        break;
      }
      before = std::move(after);
    }
    return {};
  }

 private:
  // A mount is opened only for a moment, so that it can be unmounted.
  Moment look(Cluster& cluster) const {
    Moment moment{.taken = Clock::now()};
    moment.mounts =
        observe::sample_mounts(chosen_.empty() ? all_mount_points() : chosen_, kMountPatience);
    moment.stores_asked = Clock::now();
    size_t unanswered = 0;
    for (const wire::StoreInfoData& store : cluster.catalog().stores) {
      if (store.up) {
        ++unanswered;
        cluster.stores().link(store.id).call(Lane::demand, store_rpc::kActivity,
                                             {.store = store.id}, 0, Clock::now() + kStorePatience,
                                             [&, id = store.id](const auto& reply) {
                                               --unanswered;
                                               if (reply) {
                                                 moment.stores[id] = reply->body;
                                               }
                                             });
      }
    }
    cluster.loop().run_until([&] { return unanswered == 0; });
    return moment;
  }

  // By grant. They never change, so it asks only when it meets a new one.
  const std::map<Id, std::string>& labels(Cluster& cluster, const Moment& moment) {
    bool has_new = false;
    for (const auto& [store, activity] : moment.stores) {
      for (const wire::JobUseData& use : activity.jobs) {
        has_new |= !use.grant.empty() && !labels_.contains(use.grant);
      }
    }
    if (!has_new) {
      return labels_;
    }
    if (const auto listed = cluster.meta().ask(meta_rpc::kListUsage, {}, kStorePatience)) {
      for (const wire::UsageData& usage : listed->owners) {
        for (const Id& grant : usage.grants) {
          labels_[grant] = usage.label;
        }
      }
    }
    return labels_;
  }

  static Json loads(Cluster& cluster) {
    Json rows = Json::array();
    if (const auto states = fetch_load_states(cluster.meta(), cluster.catalog(), kStorePatience)) {
      std::ranges::copy(*states | std::views::values, std::back_inserter(rows));
    }
    return rows;
  }

  static Json volumes(Cluster& cluster) {
    Json rows = Json::array();
    const auto listed = cluster.meta().ask(scratch::kListVolumes, {}, kStorePatience);
    for (size_t i = 0; listed && i < std::min(listed->volumes.size(), listed->states.size()); ++i) {
      const scratch::VolumeData& volume = listed->volumes[i];
      if (volume.undrained_files > 0 || !listed->states[i].mounts.empty()) {
        rows.push_back({{"name", volume.name},
                        {"used_bytes", volume.used_bytes},
                        {"undrained_bytes", volume.undrained_bytes},
                        {"has_drainer", !listed->states[i].drainer_host.empty()}});
      }
    }
    return rows;
  }

  std::vector<std::string> points_;
  std::vector<Path> chosen_;
  std::map<Id, std::string> labels_;
  Duration interval_ = 1s;
  std::optional<uint64_t> views_;
  bool json_ = false;
};

}  // namespace

CommandEntry top_command() {
  return {"top", "Show, live, how busy the stores are, with which jobs, and this node's mounts",
          std::make_shared<Top>()};
}

}  // namespace stokefs::cli
