#include <fmt/ranges.h>
#include <sys/stat.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/named_grant.h"
#include "cli/output.h"
#include "client/cluster.h"
#include "core/text.h"
#include "meta/protocol/dataset_name.h"

namespace stokefs::cli {
namespace {

Option names(std::string name, std::vector<std::string>& values, std::string help) {
  return {.name = std::move(name),
          .value_name = "NAME...",
          .help = std::move(help),
          .take = [&values](const std::string& given) -> Result<void> {
            values.push_back(given);
            return check_name_or_prefix(given);
          },
          .most = kAnyNumber,
          .excludes = "--list",
          .takes_several = true};
}

Json json_of(const wire::GrantData& grant) {
  return {{"id", grant.id.hex()},
          {"label", grant.label},
          {"read", grant.reads},
          {"write", grant.writes},
          {"weight", grant.weight},
          {"space_bytes", grant.space_bytes == 0 ? Json() : Json(grant.space_bytes)},
          {"granted_unix_s", grant.granted_unix_s},
          {"expires_unix_s", grant.expires_unix_s == 0 ? Json() : Json(grant.expires_unix_s)}};
}

std::string end_of(const wire::GrantData& grant) {
  return grant.expires_unix_s == 0 ? "never" : local_time(grant.expires_unix_s);
}

std::string listed(const std::vector<std::string>& words) {
  return words.empty() ? "-" : fmt::format("{}", fmt::join(words, " "));
}

void warn_if_output_is_public() {
  if (struct stat file{}; fstat(STDOUT_FILENO, &file) == 0 && S_ISREG(file.st_mode) &&
                          (file.st_mode & (S_IRGRP | S_IROTH)) != 0) {
    fmt::print(stderr,
               "warning: the key goes to a file that others can read. Give that mode 0600, as "
               "--output does.\n");
  }
}

class Grant final : public Command {
 public:
  std::vector<Option> options() override {
    return {
        names("--read", grant_.reads,
              "Datasets and volumes that it may read; 'alice-*' is all whose names begin so"),
        names("--write", grant_.writes, "Those that it may also make, change and remove"),
        duration("--expires", lifetime_s_, "End it after this time, as in 30d (default never)")
            .excluding("--list"),
        count("--weight", weight_, meta_rpc::kMaxWeight,
              "Its share of stores that are saturated (default 1)")
            .excluding("--list"),
        {.name = "--space",
         .value_name = "SIZE|none",
         .help = "The most that its owner may hold, with all copies (default: as its label's other "
                 "grants, or none)",
         .take = std::bind_front(&Grant::take_space, this),
         .excludes = "--list"},
        text("--label", "TEXT", grant_.label,
             "Whom it is for. Grants with one label have one owner")
            .excluding("--list"),
        text("--output", "FILE", output_, "Write the cluster file there, with mode 0600")
            .excluding("--list"),
        text("--update", "GRANT", updated_, "Change the --space or --weight of this one instead")
            .excluding("--list"),
        flag("--list", lists_, "List the grants instead"),
        json_flag(json_)};
  }

  [[nodiscard]] Result<void> check() const override {
    if (!updated_.empty()) {
      const bool has_others = !grant_.reads.empty() || !grant_.writes.empty() ||
                              !grant_.label.empty() || !output_.empty() || lifetime_s_ > 0;
      return (space_bytes_ || weight_) && !has_others
                 ? Result<void>()
                 : fail(Errc::invalid, "--update takes --space, --weight or both, and no more");
    }
    return lists_ || !grant_.reads.empty() || !grant_.writes.empty()
               ? Result<void>()
               : fail(Errc::invalid, "say what it allows, with --read or --write");
  }

  Result<void> run(const ClusterChoice& choice) override {
    const ClusterFile own = TRY(choice.read());
    const auto cluster = TRY(Cluster::connect(own));
    if (lists_) {
      print_list(TRY(cluster->meta().ask(meta_rpc::kListGrants, {}, kCommandPatience)).grants);
      return {};
    }
    if (!updated_.empty()) {
      return update(cluster->meta());
    }
    if (std::error_code unknown; !output_.empty() && equivalent(own.path, output_, unknown)) {
      return fail(Errc::invalid, "{} is the cluster's own file.\nChoose another --output.",
                  quote(output_));
    }
    grant_.id = Id::random();
    grant_.weight = static_cast<uint32_t>(weight_.value_or(1));
    grant_.granted_unix_s = std::time(nullptr);
    grant_.expires_unix_s = lifetime_s_ == 0 ? 0 : grant_.granted_unix_s + lifetime_s_;
    grant_.label.erase(0, grant_.label.find_first_not_of(" \t\r\n"));
    grant_.label.erase(grant_.label.find_last_not_of(" \t\r\n") + 1);
    grant_.space_bytes = space_bytes_.value_or(0);
    if (!space_bytes_ && !grant_.label.empty()) {
      grant_.space_bytes = TRY(space_of_owner(cluster->meta()));
    }
    ClusterFile file = own.held_with(own.credential.narrowed(grant_.id, grant_.expires_unix_s));
    file.path = absolute_path(output_);
    file.name_metas(cluster->catalog().services);
    TRY(cluster->meta().ask(meta_rpc::kGrant, grant_, kCommandPatience));
    if (const auto written = output_.empty() ? Result<void>() : file.write(); !written) {
      std::ignore = cluster->meta().ask(meta_rpc::kRevoke, {.grant = grant_.id}, kCommandPatience);
      return written.error();
    }
    if (json_ || output_.empty()) {
      warn_if_output_is_public();
    }
    if (json_) {
      Json json = json_of(grant_);
      json["cluster_file"] = file.text();
      print_json(json);
      return {};
    }
    if (output_.empty()) {
      fmt::print("{}", file.text());
    }
    fmt::print(stderr, "granted {}; it {}{}\n", grant_.id.hex(),
               lifetime_s_ == 0 ? "never expires" : "expires " + end_of(grant_),
               grant_.space_bytes == 0 ? "" : ", and may hold " + format_size(grant_.space_bytes));
    return {};
  }

 private:
  Result<void> take_space(const std::string& given) {
    const bool is_none = lower_case(given) == "none";
    space_bytes_ = is_none ? 0 : TRY(parse_size(given));
    if (space_bytes_ < kMiB && !is_none) {
      return fail(Errc::invalid, "{} is less than 1 MiB; give a unit, as in 2T, or none",
                  quote(given));
    }
    return {};
  }

  Result<void> update(MetaClient& meta) const {
    std::vector<wire::GrantData> grants = TRY(
        find_grants(updated_, TRY(meta.ask(meta_rpc::kListGrants, {}, kCommandPatience)).grants));
    for (wire::GrantData& grant : grants) {
      grant.space_bytes = space_bytes_.value_or(grant.space_bytes);
      grant.weight = static_cast<uint32_t>(weight_.value_or(grant.weight));
      TRY(meta.ask(meta_rpc::kChangeGrant, grant, kCommandPatience));
    }
    print_list(grants);
    return {};
  }

  // Else a grant that is renewed would lift its owner's limit unasked.
  Result<uint64_t> space_of_owner(MetaClient& meta) const {
    uint64_t bytes = 0;
    for (const wire::UsageData& usage :
         TRY(meta.ask(meta_rpc::kListUsage, {}, kCommandPatience)).owners) {
      bytes = usage.label == grant_.label ? usage.space_bytes : bytes;
    }
    return bytes;
  }

  void print_list(const std::vector<wire::GrantData>& grants) const {
    Json list = Json::array();
    std::vector<std::vector<std::string>> rows{
        {"GRANT", "LABEL", "WEIGHT", "SPACE", "EXPIRES", "READ", "WRITE"}};
    for (const wire::GrantData& grant : grants) {
      list.push_back(json_of(grant));
      rows.push_back({grant.id.hex().substr(0, 12), grant.label.empty() ? "-" : quote(grant.label),
                      std::to_string(grant.weight),
                      grant.space_bytes == 0 ? "-" : format_size(grant.space_bytes), end_of(grant),
                      listed(grant.reads), listed(grant.writes)});
    }
    if (json_) {
      print_json({{"grants", list}});
    } else {
      grants.empty() ? fmt::print("There are no grants.\n") : print_table(rows);
    }
  }

  wire::GrantData grant_;
  uint32_t lifetime_s_ = 0;
  std::optional<uint64_t> weight_;
  std::optional<uint64_t> space_bytes_;
  std::string updated_;
  std::string output_;
  bool lists_ = false;
  bool json_ = false;
};

}  // namespace

CommandEntry grant_command() {
  return {"grant", "Print a cluster file that can use only the named datasets and volumes",
          std::make_shared<Grant>()};
}

}  // namespace stokefs::cli
