// The C interface: checks of arguments, errors as numbers, and handles. No exception leaves it.
#include "client/api/stokefs.h"

#include <algorithm>
#include <array>
#include <climits>

#include "client/api/connection.h"
#include "client/api/pack_shuffle.h"
#include "client/defaults.h"
#include "core/text.h"
#include "meta/protocol/dataset_name.h"

using namespace stokefs;

// NOLINTBEGIN(readability-identifier-naming)
struct stokefs_cluster {
  std::shared_ptr<Connection> connection;
};

struct stokefs_dataset {
  std::shared_ptr<Connection> connection;
  std::shared_ptr<const OpenDataset> open;
  std::string label;
  std::string id;
};

struct stokefs_batch {
  std::shared_ptr<Connection> connection;
  LibraryThread* thread = nullptr;
  uint64_t submitter = fork_depth();
  std::weak_ptr<BatchReader::Batch> work;  // What it holds is for the loop to free.
  Future<BatchReader::Outcome> outcome{nullptr};
};
// NOLINTEND(readability-identifier-naming)

namespace {

// With no destructor, so that it can be used while the program exits.
thread_local std::array<char, 8 * kKiB> last_error;

int refuse(int code, std::string_view message) {
  last_error.at(message.copy(last_error.data(), last_error.size() - 1)) = '\0';
  return -code;
}

// work() gives a Result of what the function does.
template <class Work>
auto guarded(bool has_arguments, const Work& work) noexcept
    -> std::remove_cvref_t<decltype(*work())> {
  try {
    if (!has_arguments) {
      return refuse(EINVAL, "an argument is null");
    }
    const auto outcome = work();
    return outcome ? *outcome : refuse(api_errno(outcome.error()), outcome.error().message);
  } catch (const std::bad_alloc&) {
    return refuse(ENOMEM, "there is not enough memory");
  } catch (const std::exception& error) {
    return refuse(EIO, error.what());
  }
}

template <class T>
Result<T> ask(stokefs_dataset& dataset, std::function<void(Samples&, Callback<T>)> question) {
  auto answer = dataset.connection->call<T>(
      [open = dataset.open, question = std::move(question)](Library& library, Callback<T> done) {
        question(*library.samples_of(*open), std::move(done));
      });
  return answer ? std::move(answer) : answer.error().within(dataset.label);
}

// 0 if all are samples.
int check_indices(const stokefs_dataset& dataset, std::span<const uint64_t> indices) {
  const uint64_t count = dataset.open->version.files;
  const auto beyond = std::ranges::find_if(indices, [&](uint64_t each) { return each >= count; });
  return beyond == indices.end() ? 0
                                 : refuse(ERANGE, fmt::format("there is no sample {}: {} has {}",
                                                              *beyond, dataset.label, count));
}

// A caller that was built against a later release may pass a longer one, but must ask nothing new.
// Once a structure grows, its earlier sizes must pass here too.
template <class Settings>
Result<Settings> settings_of(const Settings& given) {
  if (given.size < sizeof(Settings)) {
    return fail(Errc::invalid, "the size field must be the structure's size");
  }
  const Bytes later =
      Bytes(reinterpret_cast<const uint8_t*>(&given), given.size).subspan(sizeof(Settings));
  if (std::ranges::any_of(later, std::identity())) {
    return fail(Errc::unsupported, "a setting is newer than this library.\nUpgrade StokeFS.");
  }
  return given;
}

Result<ConnectionOptions> options_of(const char* file, const stokefs_options* given) {
  const stokefs_options chosen = given != nullptr ? TRY(settings_of(*given)) : stokefs_options{};
  if (chosen.flags > (STOKEFS_NO_RDMA | STOKEFS_NO_CACHE | STOKEFS_INTERRUPTIBLE)) {
    return fail(Errc::unsupported, "a flag is newer than this library.\nUpgrade StokeFS.");
  }
  ConnectionOptions options{.cluster = TRY(read_chosen_cluster(file != nullptr ? file : "")),
                            .is_interruptible = (chosen.flags & STOKEFS_INTERRUPTIBLE) != 0};
  options.cluster.path = absolute_path(options.cluster.path);
  if ((chosen.flags & STOKEFS_NO_RDMA) != 0) {
    options.transport = TransportChoice::tcp;
  }
  if (chosen.timeout_ms > 0) {
    options.timeout =
        static_cast<int64_t>(std::min<uint64_t>(chosen.timeout_ms, kNoLimit / 1ms)) * 1ms;
  }
  options.index_bytes = chosen.index_bytes > 0 ? chosen.index_bytes : options.index_bytes;
  options.cache_bytes = chosen.cache_bytes > 0 ? chosen.cache_bytes : options.cache_bytes;
  options.cache_bytes = (chosen.flags & STOKEFS_NO_CACHE) != 0 ? 0 : options.cache_bytes;
  return options;
}

void end_use(stokefs_dataset* dataset, bool closes) {
  if (dataset != nullptr) {
    guarded(true, [&] { return dataset->connection->end_use(*dataset->open, closes), Result(0); });
  }
}

// No signal ends it early, since the caller must know whether stores can write to its memory.
Result<int> with_direct_reader(stokefs_dataset& dataset,
                               std::function<Result<void>(DirectReader&)> change) {
  LibraryThread* thread = TRY(dataset.connection->thread());
  const auto changed =
      thread->begin<void>([change = std::move(change)](Library& library, const auto& done) {
        done(change(library.reader.direct_reader()));
      });
  TRY(changed.get());
  return 0;
}

struct OwnedListing : stokefs_listing {
  FolderListing content;
};

}  // namespace

const char* stokefs_version() {
  return STOKEFS_VERSION;
}

const char* stokefs_error() {
  return last_error.data();
}

int stokefs_connect(const char* cluster_file, const stokefs_options* options,
                    stokefs_cluster** cluster) {
  return guarded(cluster != nullptr, [&]() -> Result<int> {
    *cluster = nullptr;
    const ConnectionOptions chosen = TRY(options_of(cluster_file, options));
    auto connection = std::make_shared<Connection>(chosen);
    TRY(connection->catalog());
    *cluster = new stokefs_cluster{std::move(connection)};
    return 0;
  });
}

void stokefs_disconnect(stokefs_cluster* cluster) {
  delete cluster;
}

int stokefs_open(stokefs_cluster* cluster, const char* name, stokefs_dataset** dataset) {
  return guarded(cluster != nullptr && name != nullptr && dataset != nullptr, [&]() -> Result<int> {
    *dataset = nullptr;
    const VersionName wanted = TRY(VersionName::parse(name));
    LibraryThread* thread = TRY(cluster->connection->thread());
    const auto open = std::make_shared<const OpenDataset>(
        OpenDataset{.version = TRY(wanted.find(TRY(cluster->connection->catalog())->versions))});
    thread->post([open](Library& library) { library.samples_of(*open); });
    *dataset = new stokefs_dataset{cluster->connection, open, label_of(open->version),
                                   open->version.id.hex()};
    return 0;
  });
}

void stokefs_release(stokefs_dataset* dataset) {
  end_use(dataset, false);
}

void stokefs_close(stokefs_dataset* dataset) {
  end_use(dataset, true);
  delete dataset;
}

const char* stokefs_label(const stokefs_dataset* dataset) {
  return dataset != nullptr ? dataset->label.c_str() : "";
}

const char* stokefs_id(const stokefs_dataset* dataset) {
  return dataset != nullptr ? dataset->id.c_str() : "";
}

uint64_t stokefs_count(const stokefs_dataset* dataset) {
  return dataset != nullptr ? dataset->open->version.files : 0;
}

int64_t stokefs_size(stokefs_dataset* dataset, uint64_t index) {
  uint64_t size = 0;
  const int outcome = stokefs_sizes(dataset, &index, 1, &size);
  return outcome < 0 ? outcome : static_cast<int64_t>(size);
}

int stokefs_sizes(stokefs_dataset* dataset, const uint64_t* indices, size_t count,
                  uint64_t* sizes) {
  const bool has_arguments =
      dataset != nullptr && (count == 0 || (indices != nullptr && sizes != nullptr));
  return guarded(has_arguments, [&]() -> Result<int> {
    if (const int refusal = check_indices(*dataset, {indices, count}); refusal < 0) {
      return refusal;
    }
    std::ranges::copy(TRY(ask<std::vector<uint64_t>>(
                          *dataset, [numbers = std::vector(indices, indices + count)](
                                        Samples& samples,
                                        auto done) { samples.sizes(numbers, std::move(done)); })),
                      sizes);
    return 0;
  });
}

int64_t stokefs_path(stokefs_dataset* dataset, uint64_t index, char* path, size_t capacity) {
  return guarded(
      dataset != nullptr && (path != nullptr || capacity == 0), [&]() -> Result<int64_t> {
        if (const int refusal = check_indices(*dataset, {&index, 1}); refusal < 0) {
          return refusal;
        }
        const auto found = TRY(ask<std::string>(*dataset, [index](Samples& samples, auto done) {
          samples.path(index, std::move(done));
        }));
        if (capacity > 0) {
          path[found.copy(path, capacity - 1)] = '\0';
        }
        return static_cast<int64_t>(found.size());
      });
}

int64_t stokefs_find(stokefs_dataset* dataset, const char* path) {
  return guarded(dataset != nullptr && path != nullptr, [&]() -> Result<int64_t> {
    const int64_t index =
        TRY(ask<int64_t>(*dataset, [wanted = std::string(path)](Samples& samples, auto done) {
          samples.find(wanted, std::move(done));
        }));
    return index >= 0
               ? index
               : refuse(EISDIR, fmt::format("{}: {} is a folder", dataset->label, quote(path)));
  });
}

int stokefs_list(stokefs_dataset* dataset, const char* folder, const stokefs_listing** listing) {
  return guarded(dataset != nullptr && folder != nullptr && listing != nullptr,
                 [&]() -> Result<int> {
                   *listing = nullptr;
                   auto owned = std::make_unique<OwnedListing>();
                   owned->content = TRY(ask<FolderListing>(
                       *dataset, [wanted = std::string(folder)](Samples& samples, auto done) {
                         samples.list(wanted, std::move(done));
                       }));
                   owned->count = owned->content.indices.size();
                   owned->names = owned->content.names.data();
                   owned->names_bytes = owned->content.names.size();
                   owned->indices = owned->content.indices.data();
                   *listing = owned.release();
                   return 0;
                 });
}

void stokefs_free_listing(const stokefs_listing* listing) {
  delete static_cast<const OwnedListing*>(listing);
}

int stokefs_submit(stokefs_dataset* dataset, stokefs_read* reads, size_t count,
                   stokefs_batch** batch) {
  return guarded(
      dataset != nullptr && (reads != nullptr || count == 0) && batch != nullptr,
      [&]() -> Result<int> {
        *batch = nullptr;
        if (count > INT_MAX) {
          return fail(Errc::invalid, "a batch can have at most {} reads", INT_MAX);
        }
        auto made = std::make_unique<stokefs_batch>(
            stokefs_batch{dataset->connection, TRY(dataset->connection->thread())});
        auto work = std::make_shared<BatchReader::Batch>(
            BatchReader::Batch{.reads = {reads, count}, .done = made->outcome.promise()});
        made->work = work;
        made->thread->post([open = dataset->open, work = std::move(work)](Library& library) {
          work->samples = library.samples_of(*open);
          library.reader.start(work);
        });
        *batch = made.release();
        return 0;
      });
}

int stokefs_wait(stokefs_batch* batch, int64_t timeout_ms) {
  return guarded(batch != nullptr, [&]() -> Result<int> {
    if (batch->submitter != fork_depth()) {
      return fail(Errc::invalid, "the batch was submitted before a fork, and is the parent's");
    }
    const Duration limit = timeout_ms < 0 ? kNoLimit : std::min(timeout_ms, kNoLimit / 1ms) * 1ms;
    if (const int code = batch->outcome.wait_for(limit, batch->connection->is_interruptible());
        code != 0) {
      return refuse(code, "the batch has not ended");
    }
    const BatchReader::Outcome outcome = TRY(batch->outcome.wait());
    refuse(0, outcome.message);
    return static_cast<int>(outcome.failures);
  });
}

void stokefs_free_batch(stokefs_batch* batch) {
  const std::unique_ptr<stokefs_batch> owned(batch);
  if (owned && owned->submitter == fork_depth() && !owned->outcome.is_ready()) {
    guarded(true, [&] {
      owned->thread->post([work = owned->work](Library& library) {
        if (const auto unfinished = work.lock()) {
          library.reader.cancel(*unfinished);
        }
      });
      return Result(0);
    });
    std::ignore = owned->outcome.wait_for(kNoLimit);
  }
}

int stokefs_read_batch(stokefs_dataset* dataset, stokefs_read* reads, size_t count) {
  stokefs_batch* batch = nullptr;
  if (const int refusal = stokefs_submit(dataset, reads, count, &batch); refusal < 0) {
    return refusal;
  }
  const int outcome = stokefs_wait(batch, -1);
  stokefs_free_batch(batch);
  return outcome;
}

int stokefs_pack_shuffle(stokefs_dataset* dataset, const stokefs_shuffle* shuffle,
                         const uint64_t* indices, uint64_t count, uint64_t* order) {
  return guarded(
      dataset != nullptr && shuffle != nullptr && (order != nullptr || count == 0),
      [&]() -> Result<int> {
        const stokefs_shuffle given = TRY(settings_of(*shuffle));
        const ShuffleChoice choice{given.window > 0 ? given.window : kDefaultWindowPacks,
                                   given.seed, given.epoch, given.rank, std::max(given.ranks, 1U)};
        if (choice.rank >= choice.ranks) {
          return fail(Errc::invalid, "there is no rank {} among {}", choice.rank, choice.ranks);
        }
        if (count == 0) {
          return 0;
        }
        const uint64_t last = count - 1;
        if (const int refusal = check_indices(
                *dataset, indices != nullptr ? std::span(indices, count) : std::span(&last, 1));
            refusal < 0) {
          return refusal;
        }
        const auto all = TRY(ask<Samples::SharedPacks>(
            *dataset, [](Samples& samples, auto done) { samples.packs(std::move(done)); }));
        std::vector<uint32_t> packs(count);
        for (uint64_t i = 0; i < count; ++i) {
          packs[i] = (*all)[indices != nullptr ? indices[i] : i];
        }
        std::ranges::copy(pack_shuffle(packs, choice), order);
        return 0;
      });
}

int stokefs_register(stokefs_dataset* dataset, void* memory, size_t length) {
  return guarded(dataset != nullptr && memory != nullptr, [&]() -> Result<int> {
    if (length == 0 || length > UINTPTR_MAX - reinterpret_cast<uintptr_t>(memory)) {
      return fail(Errc::invalid, "{} bytes cannot be registered", length);
    }
    return with_direct_reader(*dataset, [=](DirectReader& direct_reader) {
      return direct_reader.add_region({static_cast<uint8_t*>(memory), length});
    });
  });
}

int stokefs_unregister(stokefs_dataset* dataset, void* memory) {
  return guarded(dataset != nullptr && memory != nullptr, [&] {
    return with_direct_reader(*dataset, [=](DirectReader& direct_reader) {
      return direct_reader.remove_region(static_cast<uint8_t*>(memory));
    });
  });
}

int64_t stokefs_bytes_landed(stokefs_dataset* dataset) {
  return guarded(dataset != nullptr, [&]() -> Result<int64_t> {
    return dataset->connection->call<int64_t>([](Library& library, const auto& done) {
      done(static_cast<int64_t>(library.reader.direct_reader().landed_bytes()));
    });
  });
}

int64_t stokefs_bytes_fetched(stokefs_dataset* dataset) {
  return guarded(dataset != nullptr, [&]() -> Result<int64_t> {
    return dataset->connection->call<int64_t>([](Library& library, const auto& done) {
      done(static_cast<int64_t>(library.cluster.stores().counts().bytes +
                                library.reader.direct_reader().landed_bytes()));
    });
  });
}
