#include "core/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <algorithm>
#include <memory>
#include <string>

namespace stokefs::log {

void write(Level level, std::string_view line) {
  static spdlog::logger logger = [] {
    spdlog::logger made("stokefs", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    made.set_pattern("%Y-%m-%d %H:%M:%S.%e %l: %v");
    return made;
  }();
  auto severity = spdlog::level::info;
  if (level != Level::info) {
    severity = level == Level::warning ? spdlog::level::warn : spdlog::level::err;
  }
  std::string flat(line);
  std::ranges::replace(flat, '\n', ' ');
  logger.log(severity, flat);
}

}  // namespace stokefs::log
