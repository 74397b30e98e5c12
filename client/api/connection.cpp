#include "client/api/connection.h"

#include <pthread.h>

namespace stokefs {
namespace {

// Guards every connection's thread, and is held across a fork.
std::mutex threads_mutex;
std::atomic<uint64_t> forks = 0;

[[maybe_unused]] const int fork_handlers =
    pthread_atfork([] { threads_mutex.lock(); }, [] { threads_mutex.unlock(); },
                   [] {
                     ++forks;
                     threads_mutex.unlock();
                   });

void forget(std::unique_ptr<LibraryThread>& parents) {
  // It does not run in this process, and its sockets are still its own process's.
  static auto* const forgotten = new std::vector<LibraryThread*>;
  forgotten->push_back(parents.release());
}

}  // namespace

uint64_t fork_depth() {
  return forks;
}

Library::Library(Cluster& opened, const ConnectionOptions& options)
    : cluster(opened),
      timeout(options.timeout),
      segments(options.index_bytes),
      reader(cluster, options.transport, options.cache_bytes) {}

const std::shared_ptr<Samples>& Library::samples_of(const OpenDataset& dataset) {
  std::shared_ptr<Samples>& samples = datasets[dataset.client];
  if (!samples) {
    samples =
        std::make_shared<Samples>(cluster, segments, dataset.version, dataset.client, timeout);
  }
  return samples;
}

void Library::watch_catalog() {
  cluster.watcher().watch([this, revision = Id()]() mutable {
    // A service that has restarted knows of no use.
    if (std::exchange(revision, cluster.catalog().revision) != cluster.catalog().revision) {
      for (const auto& [client, samples] : datasets) {
        samples->use().report();
      }
    }
  });
}

Result<SharedCatalog> Connection::catalog() {
  return call<SharedCatalog>([](Library& library, Callback<SharedCatalog> done) {
    CatalogWatcher& watcher = library.cluster.watcher();
    watcher.fetch(kCommandPatience,
                  [&watcher, done = std::move(done)](const Result<void>& fetched) {
                    done(fetched ? Result(watcher.shared_catalog()) : fetched.error());
                  });
  });
}

void Connection::end_use(const OpenDataset& dataset, bool closes) {
  if (running_thread() == nullptr) {
    return;
  }
  std::ignore = call<void>([client = dataset.client, tells = dataset.opener == fork_depth(),
                            closes](Library& library, const Callback<void>& done) {
    const auto open = library.datasets.find(client);
    if (open != library.datasets.end() && tells) {
      open->second->use().release([done] { done({}); });
    } else {
      done({});
    }
    if (closes) {
      library.datasets.erase(client);
    }
  });
}

Connection::~Connection() {
  running_thread();
}

LibraryThread* Connection::running_thread() {
  const std::scoped_lock lock(threads_mutex);
  if (thread_ && owner_ != fork_depth()) {
    forget(thread_);
  }
  return thread_.get();
}

Result<LibraryThread*> Connection::thread() {
  if (LibraryThread* running = running_thread()) {
    return running;
  }
  auto started = std::make_unique<LibraryThread>(options_.timeout);
  TRY(started->start(options_.cluster, {.choice = options_.transport},
                     [options = options_](Cluster& cluster, const LibraryThread::Run& run) {
                       Library library(cluster, options);
                       run(library);
                       return Result<void>();
                     }));
  started->post(&Library::watch_catalog);
  const std::scoped_lock lock(threads_mutex);
  if (!thread_) {
    thread_ = std::move(started);
    owner_ = fork_depth();
  }
  return thread_.get();
}

}  // namespace stokefs
