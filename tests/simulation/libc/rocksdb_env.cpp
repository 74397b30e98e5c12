// RocksDB keeps its background threads and its locks on files for the whole program. Here they
// belong to the simulated process that uses them, and so they end when it is killed.
#include <rocksdb/env.h>

#include "tests/simulation/machine/scheduler.h"

namespace stokefs::simulation {
namespace {

class ProcessEnv final : public rocksdb::EnvWrapper {
 public:
  using EnvWrapper::EnvWrapper;

  [[nodiscard]] const char* Name() const override { return "ProcessEnv"; }

  void Schedule(void (*work)(void*), void* argument, Priority /*priority*/, void* /*tag*/,
                void (* /*on_cancel*/)(void*)) override {
    start_thread(this_process(), [=] { work(argument); });
  }

  int UnSchedule(void* /*tag*/, Priority /*priority*/) override { return 0; }
  int GetBackgroundThreads(Priority /*priority*/) override { return 1; }
  void IncBackgroundThreadsIfNeeded(int /*count*/, Priority /*priority*/) override {}

  rocksdb::Status LockFile(const std::string& /*name*/, rocksdb::FileLock** lock) override {
    *lock = &lock_;
    return {};
  }

  rocksdb::Status UnlockFile(rocksdb::FileLock* /*lock*/) override { return {}; }

 private:
  rocksdb::FileLock lock_;
};

}  // namespace

// The linker sends the database's call of rocksdb::NewCompositeEnv to the second of these.
std::unique_ptr<rocksdb::Env> real_env(const std::shared_ptr<rocksdb::FileSystem>& files) __asm__(
    "__real__ZN7rocksdb15NewCompositeEnvERKSt10shared_ptrINS_10FileSystemEE");
std::unique_ptr<rocksdb::Env>
process_env(const std::shared_ptr<rocksdb::FileSystem>& files) __asm__(
    "__wrap__ZN7rocksdb15NewCompositeEnvERKSt10shared_ptrINS_10FileSystemEE");

std::unique_ptr<rocksdb::Env> process_env(const std::shared_ptr<rocksdb::FileSystem>& files) {
  return std::make_unique<ProcessEnv>(real_env(files).release());
}

}  // namespace stokefs::simulation
