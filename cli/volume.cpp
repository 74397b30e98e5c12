#include "cli/volume.h"

#include <nlohmann/json.hpp>

#include "core/text.h"

namespace stokefs::cli {
namespace {

Json unless_empty(const std::string& text) {
  return text.empty() ? Json() : Json(text);
}

}  // namespace

Json settings_json(const scratch::VolumeData& volume) {
  return {{"name", volume.name},
          {"replicas", volume.replicas},
          {"quota_bytes", volume.quota_bytes == 0 ? Json() : Json(volume.quota_bytes)},
          {"drain_to", unless_empty(volume.target)},
          {"drain_deletes", volume.drains_deletes}};
}

Json drain_json(const scratch::ListedVolume& volume) {
  const auto& [record, state] = volume;
  return {{"safe", !record.target.empty() && record.undrained_files == 0},
          {"undrained_files", record.undrained_files},
          {"undrained_bytes", record.undrained_bytes},
          {"unclosed_files", state.unclosed_files},
          {"drainer", state.drainer_host.empty()
                          ? Json()
                          : Json{{"host", state.drainer_host}, {"pid", state.drainer_pid}}},
          {"drain_error", unless_empty(state.drain_error)}};
}

std::string undrained_in_words(const scratch::VolumeData& volume) {
  return fmt::format("{}, {}", count_of(volume.undrained_files, "file"),
                     format_size(volume.undrained_bytes));
}

}  // namespace stokefs::cli
