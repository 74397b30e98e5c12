stokefs_library(core
  SOURCES buffer.cpp checksum.cpp dir_lock.cpp epoll_loop.cpp event_loop.cpp file.cpp id.cpp log.cpp
          result.cpp signals.cpp text.cpp uring_loop.cpp work_pool.cpp
  PUBLIC fmt::fmt Threads::Threads
  PRIVATE IsaL PkgConfig::SODIUM PkgConfig::URING spdlog::spdlog)
