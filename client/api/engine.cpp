#include "client/api/engine.h"

#include <pthread.h>

#include <csignal>

namespace stokefs {
namespace {

// Guards every connection's engine, and is held across a fork.
std::mutex engines_mutex;
std::atomic<uint64_t> forks = 0;

[[maybe_unused]] const int fork_handlers =
    pthread_atfork([] { engines_mutex.lock(); }, [] { engines_mutex.unlock(); },
                   [] {
                     ++forks;
                     engines_mutex.unlock();
                   });

void forget(std::unique_ptr<Engine>& parents) {
  // Its thread is not in this process, and its sockets are still its own process's.
  static auto* const forgotten = new std::vector<Engine*>;
  forgotten->push_back(parents.release());
}

}  // namespace

uint64_t fork_depth() {
  return forks;
}

Engine::State::State(std::unique_ptr<Cluster> opened, const EngineOptions& options)
    : cluster(std::move(opened)),
      timeout(options.timeout),
      segments(options.index_bytes),
      reader(*cluster, options.transport, options.cache_bytes) {}

const std::shared_ptr<Samples>& Engine::State::samples_of(const OpenDataset& dataset) {
  std::shared_ptr<Samples>& samples = datasets[dataset.client];
  if (!samples) {
    samples =
        std::make_shared<Samples>(*cluster, segments, dataset.version, dataset.client, timeout);
  }
  return samples;
}

Result<std::unique_ptr<Engine>> Engine::start(const EngineOptions& options) {
  std::unique_ptr<Engine> engine(new Engine);
  engine->is_interruptible_ = options.is_interruptible;
  const auto started = std::make_shared<Waiter<void>>();
  // Signals are for the program's own threads.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &before);
  const std::unique_ptr<sigset_t, void (*)(sigset_t*)> restore(
      &before, [](sigset_t* mask) { pthread_sigmask(SIG_SETMASK, mask, nullptr); });
  engine->thread_ =
      std::thread([self = engine.get(), options, started] { self->run(options, *started); });
  started->wait(false);
  TRY(started->take());
  return engine;
}

// An io_uring belongs to the thread that made it.
void Engine::run(const EngineOptions& options, Waiter<void>& started) {
  auto cluster = Cluster::open(options.cluster, {.choice = options.transport});
  if (!cluster) {
    started.give(cluster.error());
    return;
  }
  State state(std::move(*cluster), options);
  state_ = &state;
  started.give({});
  state.cluster->watch([&state, revision = Id()]() mutable {
    // A service that has restarted knows of no use.
    if (std::exchange(revision, state.cluster->catalog().revision) !=
        state.cluster->catalog().revision) {
      for (const auto& [client, samples] : state.datasets) {
        samples->use().report();
      }
    }
  });
  state.cluster->loop().run_until([this] { return is_stopping_; });
  const std::scoped_lock last_post_has_returned(posting_);
}

Engine::~Engine() {
  if (state_ != nullptr) {
    post([this](State&) { is_stopping_ = true; });
  }
  if (thread_.joinable()) {
    thread_.join();
  }
}

void Engine::post(std::function<void(State&)> action) {
  const std::scoped_lock lock(posting_);
  state_->cluster->loop().post([this, action = std::move(action)] { action(*state_); });
}

Result<wire::CatalogData> Engine::catalog() {
  return call<wire::CatalogData>([](State& state, Callback<wire::CatalogData> done) {
    state.cluster->fetch_catalog(
        kCommandPatience, [&state, done = std::move(done)](const Result<void>& fetched) {
          done(fetched ? Result(state.cluster->catalog()) : fetched.error());
        });
  });
}

void Engine::end_use(const OpenDataset& dataset, bool closes) {
  std::ignore = call<void>([client = dataset.client, tells = dataset.opener == fork_depth(),
                            closes](State& state, const Callback<void>& done) {
    const auto open = state.datasets.find(client);
    if (open != state.datasets.end() && tells) {
      open->second->use().release([done] { done({}); });
    } else {
      done({});
    }
    if (closes) {
      state.datasets.erase(client);
    }
  });
}

Connection::~Connection() {
  running_engine();
}

Engine* Connection::running_engine() {
  const std::scoped_lock lock(engines_mutex);
  if (engine_ && owner_ != fork_depth()) {
    forget(engine_);
  }
  return engine_.get();
}

Result<Engine*> Connection::engine() {
  if (Engine* running = running_engine()) {
    return running;
  }
  std::unique_ptr<Engine> started = TRY(Engine::start(options_));
  const std::scoped_lock lock(engines_mutex);
  if (!engine_) {
    engine_ = std::move(started);
    owner_ = fork_depth();
  }
  return engine_.get();
}

}  // namespace stokefs
