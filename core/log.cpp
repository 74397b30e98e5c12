#include "core/log.h"

#include <pthread.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <algorithm>
#include <memory>
#include <mutex>
#include <string>

namespace stokefs::log {

namespace {

// Held across a fork, so that the child never finds it locked.
std::mutex mutex;
[[maybe_unused]] const int fork_handlers =
    pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });

}  // namespace

void write(Level level, std::string_view line) {
  const std::scoped_lock lock(mutex);
  // Never destroyed: the library's thread may still run as its program exits.
  static auto* const logger = [] {
    auto* made = new spdlog::logger("stokefs", std::make_shared<spdlog::sinks::stderr_sink_st>());
    made->set_pattern("%Y-%m-%d %H:%M:%S.%e %l: %v");
    return made;
  }();
  auto severity = spdlog::level::info;
  if (level != Level::info) {
    severity = level == Level::warning ? spdlog::level::warn : spdlog::level::err;
  }
  std::string flat(line);
  std::ranges::replace(flat, '\n', ' ');
  logger->log(severity, flat);
}

}  // namespace stokefs::log
