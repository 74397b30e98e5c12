#include "cli/load_state.h"

#include <nlohmann/json.hpp>

#include "core/text.h"
#include "meta/protocol/dataset_name.h"

namespace stokefs::cli {

Result<std::map<Id, Json>> fetch_load_states(MetaClient& meta, const wire::CatalogData& catalog,
                                             Duration patience) {
  std::map<Id, Json> states;
  if (std::ranges::none_of(catalog.versions, &wire::VersionInfoData::is_on_demand)) {
    return states;
  }
  const wire::LoadsData listed = TRY(meta.ask(meta_rpc::kListLoads, {}, patience));
  for (const wire::LoadStateData& load : listed.loads) {
    const auto version =
        std::ranges::find(catalog.versions, load.backing->version, &wire::VersionInfoData::id);
    if (version == catalog.versions.end()) {
      continue;
    }
    Json faults = Json::array();
    for (const wire::SourceFaultData& fault : load.faults) {
      faults.push_back({{"path", fault.path}, {"error", fault.message}});
    }
    states[version->id] = {
        {"dataset", label_of(*version)},
        {"loaded_share", static_cast<double>(load.loaded_bytes) /
                             static_cast<double>(std::max<uint64_t>(load.backing->bytes, 1))},
        {"missing_bytes", minus_or_zero(load.backing->bytes, load.loaded_bytes)},
        {"loaders", load.hosts},
        {"has_room", load.has_room},
        {"source_error", load.trouble.empty() ? Json() : Json(load.trouble)},
        {"unreadable", faults}};
  }
  return states;
}

std::string load_in_words(const Json& state) {
  return fmt::format(
      "{}% loaded{}{}{}", static_cast<int>(100 * state["loaded_share"].get<double>()),
      state["has_room"] ? "" : ", pool full", state["loaders"].empty() ? ", no loader" : "",
      state["unreadable"].empty() ? "" : ", unreadable files");
}

std::string load_warnings(const Json& state) {
  const auto label = state["dataset"].get<std::string>();
  std::string lines;
  if (state["loaders"].empty()) {
    lines += fmt::format(
        "No loader is running for {0}, so reads of what the pool lacks will wait. Run: stokefs "
        "load "
        "{0}\n",
        label);
  }
  if (!state["source_error"].is_null()) {
    lines += fmt::format("A loader of {} cannot reach the source: {}\n", label,
                         printable(state["source_error"].get<std::string>()));
  }
  for (const Json& fault : state["unreadable"]) {
    lines += fmt::format("{} cannot be read: {}\n",
                         quote(label + "/" + fault["path"].get<std::string>()),
                         printable(fault["error"].get<std::string>()));
  }
  return lines;
}

}  // namespace stokefs::cli
