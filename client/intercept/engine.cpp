// Serves large reads of a dataset mount from the stores, on the reader's own thread. It has no key
// but that of the cluster file which the program could read itself.
#include <openssl/ssl.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>

#include "client/intercept/entry.h"
#include "client/intercept/mount_owner.h"
#include "client/intercept/socket_pool.h"
#include "transport/cluster_file.h"

namespace stokefs::intercept {
namespace {

constexpr Duration kVerdictTime = 2s;

// What a mount has lately said of some of its files.
struct Verdict {
  uint64_t device = 0;
  uint64_t first_inode = 0;
  uint64_t last_inode = 0;
  Deadline until;
  bool is_served = false;
};

thread_local std::array<Verdict, 8> verdicts;

Verdict* verdict_on(const StokefsLargeFile& file) {
  const auto found = std::ranges::find_if(verdicts, [&, now = Clock::now()](const Verdict& each) {
    return each.device == file.device && each.first_inode <= file.inode &&
           file.inode <= each.last_inode && now < each.until;
  });
  return found == verdicts.end() ? nullptr : &*found;
}

void remember(const StokefsLargeFile& file, Verdict verdict) {
  verdict.device = file.device;
  verdict.until = Clock::now() + kVerdictTime;
  Verdict* known = verdict_on(file);
  (known != nullptr ? *known : *std::ranges::min_element(verdicts, {}, &Verdict::until)) = verdict;
}

// A fork waits until no thread is in here, or the child could find a library's lock held for ever.
pthread_rwlock_t fork_lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

// While it lasts, nothing takes the thread away: no signal's handler, and no cancellation. That is
// as for a read from a disk, and every wait for a store is short.
class Undisturbed {
 public:
  Undisturbed() {
    sigset_t blocked;
    sigfillset(&blocked);
    for (const int crash : {SIGBUS, SIGFPE, SIGILL, SIGSEGV}) {
      sigdelset(&blocked, crash);
    }
    pthread_sigmask(SIG_BLOCK, &blocked, &signals_);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation_);
    pthread_rwlock_rdlock(&fork_lock);
  }
  Undisturbed(const Undisturbed&) = delete;
  Undisturbed& operator=(const Undisturbed&) = delete;
  ~Undisturbed() {
    pthread_rwlock_unlock(&fork_lock);
    pthread_setcancelstate(cancellation_, nullptr);
    pthread_sigmask(SIG_SETMASK, &signals_, nullptr);
  }

 private:
  sigset_t signals_{};
  int cancellation_ = 0;
};

// Never destroyed, since other threads may read while the program exits.
SocketPool* pool = nullptr;  // Null if the program has no key.
Id cluster;
uid_t key_holder;  // The user who could read it.

// The one process that is served. A child that no fork handler has run in is another.
std::atomic<pid_t> process = getpid();

void start_child() {
  fork_lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
  process = getpid();
  verdicts = {};
  if (pool != nullptr) {
    pool->clear();
  }
}

[[maybe_unused]] const int fork_handlers =
    pthread_atfork([] { pthread_rwlock_wrlock(&fork_lock); },
                   [] { pthread_rwlock_unlock(&fork_lock); }, start_child);

// OpenSSL frees its state at exit, while other threads may still be reading.
void stop_serving() {
  if (process.exchange(0) == getpid()) {
    pthread_rwlock_wrlock(&fork_lock);
    pthread_rwlock_unlock(&fork_lock);
  }
}

void start() {
  const char* path = secure_getenv("STOKEFS_CLUSTER");
  const auto file = path != nullptr ? ClusterFile::read(path) : Error();
  // Handlers run in the reverse order, so OpenSSL's must be there first.
  if (file && (!file->credential.encrypts || OPENSSL_init_ssl(0, nullptr) == 1) &&
      std::atexit(stop_serving) == 0) {
    pool = new SocketPool(file->credential);
    cluster = cluster_name(file->credential.key);
    key_holder = geteuid();
  }
}

bool trusts(uint64_t device) {
  thread_local Verdict last;
  if (last.device != device || Clock::now() >= last.until) {
    const Undisturbed undisturbed;
    last = {.device = device, .until = Clock::now() + kVerdictTime};
    try {
      const auto table = read_small_file("/proc/self/mountinfo");
      last.is_served = table && is_trusted_mount(*table, device, key_holder);
    } catch (const std::exception&) {
      return false;  // There is no memory.
    }
  }
  return last.is_served;
}

// The mount may keep this waiting, so signals are not blocked for it.
Answer ask_mount(const StokefsLargeFile& file, uint64_t offset, uint64_t length) {
  const Question question{.offset = offset,
                          .length = length,
                          .cluster = cluster,
                          .process = static_cast<uint32_t>(process.load()),
                          .is_first = verdict_on(file) == nullptr ? 1U : 0U};
  Answer answer;
  std::memcpy(static_cast<void*>(&answer), &question, sizeof(question));
  if (ioctl(file.fd, kLocateIoctl, &answer) != kAnswered || answer.count > answer.extents.size()) {
    answer = {.last_inode = UINT64_MAX};
  }
  for (Extent& extent : answer.extents) {
    extent.address.back() = '\0';
  }
  remember(file, {.first_inode = answer.first_inode,
                  .last_inode = answer.last_inode,
                  .is_served = answer.length > 0});
  return answer;
}

size_t read_from_stores(const StokefsLargeFile& file, MutableBytes into, uint64_t offset) {
  size_t done = 0;
  while (done < into.size()) {
    const Answer answer = ask_mount(file, offset + done, into.size() - done);
    const Undisturbed undisturbed;
    try {
      const size_t count = process == 0 ? 0 : pool->read(answer, into.subspan(done));
      done += count;
      if (count < answer.length) {
        remember(file, {.first_inode = file.inode, .last_inode = file.inode});
      }
      if (count == 0 || count < answer.length) {
        break;
      }
    } catch (const std::exception&) {
      break;  // There is no memory, and the kernel needs none of the program's.
    }
  }
  return done;
}

}  // namespace
}  // namespace stokefs::intercept

using namespace stokefs::intercept;

bool stokefs_is_refused(const StokefsLargeFile* file) {
  static std::atomic<bool> has_started = false;
  if (!has_started) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const Undisturbed undisturbed;
    pthread_once(&once, start);
    has_started = true;
  }
  const Verdict* verdict = verdict_on(*file);
  return pool == nullptr || (verdict != nullptr && !verdict->is_served) || getpid() != process ||
         geteuid() != key_holder || !trusts(file->device);
}

size_t stokefs_read_from_stores(const StokefsLargeFile* file, void* into, size_t length,
                                off_t offset) {
  return read_from_stores(*file, {static_cast<uint8_t*>(into), length}, offset);
}
