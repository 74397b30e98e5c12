#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/health.h"
#include "cli/load_state.h"
#include "cli/retention.h"
#include "client/cluster.h"
#include "core/text.h"
#include "meta/protocol/dataset_name.h"

namespace stokefs::cli {
namespace {

class Ls final : public Command {
 public:
  std::vector<Option> options() override {
    return {text("NAME[@N]", "", name_, "Only this dataset, with its digests and sources"),
            json_flag(json_)};
  }

  Result<void> run(const ClusterChoice& choice) override {
    const VersionName name = name_.empty() ? VersionName() : TRY(VersionName::parse(name_));
    const auto cluster = TRY(Cluster::connect(TRY(choice.read())));
    TRY(cluster->watcher().await_health());
    const wire::CatalogData& catalog = cluster->catalog();
    const auto uploads =
        TRY(cluster->meta().ask(meta_rpc::kListUploads, {.name = name.name}, kCommandPatience))
            .uploads;
    if (!name_.empty() && (uploads.empty() || name.number)) {
      TRY(name.find(catalog.versions));
    }
    const auto loads = TRY(fetch_load_states(cluster->meta(), catalog, kCommandPatience));
    std::string warnings;
    Json listed = Json::array();
    std::vector<std::vector<std::string>> rows{
        {"DATASET", "FILES", "SIZE", "STAGED", "REPLICAS", "HEALTH"}};
    if (!name_.empty()) {
      rows.front().insert(rows.front().end(), {"DIGEST", "SOURCE"});
    }
    for (const wire::VersionInfoData& version : catalog.versions) {
      if (name_.empty() ||
          (version.name == name.name && version.number == name.number.value_or(version.number))) {
        const Json load = loads.contains(version.id) ? loads.at(version.id) : Json();
        listed.push_back(json_of(version, catalog));
        listed.back()["on_demand"] = load;
        rows.push_back(row_of(version, catalog, load));
        warnings += load.is_null() ? "" : load_warnings(load);
      }
    }
    if (json_) {
      print_json({{"datasets", listed}, {"unfinished", json_of(uploads)}});
      return {};
    }
    if (!listed.empty()) {
      print_table(rows);
    } else if (name_.empty()) {
      fmt::print(stderr, "There are no datasets. Add one with: stokefs stage FOLDER NAME\n");
    }
    print_unfinished(uploads);
    fmt::print(stderr, "{}", warnings);
    return {};
  }

 private:
  static Json json_of(const wire::VersionInfoData& version, const wire::CatalogData& catalog) {
    Json json{{"name", version.name},
              {"version", version.number},
              {"files", version.files},
              {"bytes", version.bytes},
              {"staged_unix_s", version.staged_unix_s},
              {"source", version.source},
              {"in_use", contains(catalog.in_use, version.id)},
              {"replicas", version.replicas},
              {"digest", digest_json(version.digest)},
              {"used_unix_s", version.used_unix_ms / 1000},
              {"ttl_s", version.ttl_s > 0 ? Json(version.ttl_s) : Json()}};
    json.update(pin_json(version));
    json.update(Health(catalog, version.id).json());
    return json;
  }

  static Json json_of(const std::vector<wire::UploadStateData>& uploads) {
    Json json = Json::array();
    for (const wire::UploadStateData& upload : uploads) {
      json.push_back({{"name", upload.name},
                      {"source", upload.source},
                      {"host", upload.host},
                      {"running", meta_rpc::is_running(upload)}});
    }
    return json;
  }

  [[nodiscard]] std::vector<std::string> row_of(const wire::VersionInfoData& version,
                                                const wire::CatalogData& catalog,
                                                const Json& load) const {
    std::vector<std::string> row{label_of(version),
                                 std::to_string(version.files),
                                 format_size(version.bytes),
                                 local_time(version.staged_unix_s),
                                 std::to_string(version.replicas),
                                 Health(catalog, version.id).word()};
    if (!name_.empty()) {
      row.insert(row.end(),
                 {version.digest.empty() ? "-" : version.digest.hex(), printable(version.source)});
    }
    std::vector<std::string> notes{contains(catalog.in_use, version.id) ? "in use" : "",
                                   pin_in_words(version)};
    std::erase(notes, "");
    if (notes.empty() && version.ttl_s > 0) {
      notes.push_back("expires " + local_time((version.used_unix_ms / 1000) + version.ttl_s));
    }
    if (!load.is_null()) {
      notes.insert(notes.begin(), load_in_words(load));
    }
    row.push_back(fmt::format("{}", fmt::join(notes, ", ")));
    return row;
  }

  static void print_unfinished(const std::vector<wire::UploadStateData>& uploads) {
    std::map<std::string, bool> is_running;
    for (const wire::UploadStateData& upload : uploads) {
      is_running[upload.name] |= meta_rpc::is_running(upload);
    }
    std::ignore = std::fflush(stdout);
    for (const auto& [name, runs] : is_running) {
      if (runs) {
        fmt::print(stderr, "A stage of {} is under way.\n", name);
      } else {
        fmt::print(stderr,
                   "A stage of {0} was interrupted. Run it again, or free its space with: stokefs "
                   "rm --unfinished {0}\n",
                   name);
      }
    }
  }

  std::string name_;
  bool json_ = false;
};

}  // namespace

CommandEntry ls_command() {
  return {"ls", "List the datasets and their versions", std::make_shared<Ls>()};
}

}  // namespace stokefs::cli
