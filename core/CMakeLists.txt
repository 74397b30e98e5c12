stokefs_library(core
  PUBLIC fmt::fmt Threads::Threads
  PRIVATE IsaL PkgConfig::SODIUM PkgConfig::URING PkgConfig::XXHASH spdlog::spdlog)
stokefs_unit(stokefs_core core
  acl.cpp ageing.cpp buffer.cpp checksum.cpp child_process.cpp dir_lock.cpp epoll_loop.cpp
  event_loop.cpp file.cpp hash.cpp id.cpp log.cpp loop_pool.cpp loop_thread.cpp memory.cpp
  process.cpp program.cpp result.cpp signals.cpp task_group.cpp temporary_file.cpp text.cpp thread_pool.cpp
  uring_loop.cpp work_pool.cpp xattrs.cpp)
