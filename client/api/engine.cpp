#include "client/api/engine.h"

#include <pthread.h>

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

void Engine::State::watch_catalog() {
  cluster->watcher().watch([this, revision = Id()]() mutable {
    // A service that has restarted knows of no use.
    if (std::exchange(revision, cluster->catalog().revision) != cluster->catalog().revision) {
      for (const auto& [client, samples] : datasets) {
        samples->use().report();
      }
    }
  });
}

Result<std::unique_ptr<Engine>> Engine::start(const EngineOptions& options) {
  std::unique_ptr<Engine> engine(new Engine);
  engine->is_interruptible_ = options.is_interruptible;
  TRY(engine->thread_.start(std::bind_front(&Engine::serve, engine.get(), options)));
  engine->post(&State::watch_catalog);
  return engine;
}

Result<void> Engine::serve(const EngineOptions& options, const LoopThread::Run& run) {
  State state(TRY(Cluster::open(options.cluster, {.choice = options.transport})), options);
  state_ = &state;
  run(state.cluster->loop());
  return {};
}

void Engine::post(std::function<void(State&)> action) {
  thread_.loop().post([this, action = std::move(action)] { action(*state_); });
}

Result<wire::CatalogData> Engine::catalog() {
  return call<wire::CatalogData>([](State& state, Callback<wire::CatalogData> done) {
    state.cluster->watcher().fetch(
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
