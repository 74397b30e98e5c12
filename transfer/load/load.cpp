#include "transfer/load/load.h"

#include <fmt/ranges.h>

#include <set>

#include "client/blob_sender.h"
#include "client/cluster.h"
#include "core/log.h"
#include "core/signals.h"
#include "core/text.h"
#include "transfer/load/read_server.h"

namespace stokefs::loader {
namespace {

constexpr size_t kBlobsAtOnce = 16;
constexpr size_t kQueuedBlobs = 64;
constexpr size_t kMostFaults = 100;  // That it remembers and reports.
constexpr Duration kPauseAfterFault = 30s;
constexpr Duration kPauseAfterRefusal = 1s;
constexpr Duration kParting = 1s;

class Loader {
 public:
  Loader(Cluster& cluster, const wire::BackingData& backing, const LoadOptions& options,
         const CancelToken& cancel_token, std::string host, bool encrypts)
      : cluster_(cluster),
        backing_(backing),
        timeout_(options.timeout),
        host_(std::move(host)),
        encrypts_(encrypts),
        sources_(backing, cancel_token),
        fetcher_(
            cluster.clients(), sources_,
            {backing.version, member_, options.jobs, options.memory_bytes, options.timeout,
             std::bind_front(&Loader::on_begun, this), std::bind_front(&Loader::on_chunk, this)}),
        sender_(cluster.clients(), options.timeout, std::bind_front(&Loader::allocate, this)),
        next_report_(cluster.loop()) {}

  Result<void> start() {
    if (const auto checked = sources_.check_all(); !checked) {
      on_chunk({}, Error(Errc::unavailable, checked.error().message));
    }
    TRY(open_server());
    report();
    return {};
  }

  // Set once it should stop.
  [[nodiscard]] const std::optional<Result<void>>& outcome() const { return outcome_; }

  void leave() {
    next_report_.cancel();
    outcome_.emplace();
    wire::LoaderReportData last;
    last.version = backing_.version;
    last.member = member_;
    last.faults = faults();
    std::ignore = cluster_.meta().ask(meta_rpc::kReportLoader, last, kParting);
  }

 private:
  Result<void> open_server() {
    server_ = std::make_unique<ReadServer>(cluster_.loop(), fetcher_, backing_, encrypts_);
    return server_->listen(cluster_.clients().transports().tcp(), host_);
  }

  void report() {
    if (std::exchange(is_reporting_, true)) {
      return;
    }
    if (Clock::now() >= away_until_ + kPauseAfterRefusal) {
      trouble_.clear();  // So that it is given blobs to try again.
    }
    wire::LoaderReportData report;
    report.version = backing_.version;
    report.member = member_;
    report.host = host_name();
    report.loader = std::make_unique<wire::LoaderData>(server_->info());
    report.first = next_number_;
    report.wanted = queue_.size() < kQueuedBlobs / 2 ? kQueuedBlobs : 0;
    report.faults = faults();
    report.trouble = trouble_;
    cluster_.meta().call(meta_rpc::kReportLoader, report, Clock::now() + timeout_,
                         lifetime_.guard([this, wanted = report.wanted](const auto& reply) {
                           is_reporting_ = false;
                           if (!outcome_) {
                             next_report_.start(kLoaderReportInterval, [this] { this->report(); });
                             take_orders(reply ? Result(reply->body) : reply.error(), wanted);
                           }
                         }));
  }

  // Its readers will still be waiting when a silent service is back.
  void take_orders(const Result<wire::LoaderOrdersData>& orders, size_t wanted) {
    if (!orders && orders.error().code == Errc::timed_out) {
      log::warning("{}", orders.error().message);
      return;
    }
    if (!orders || orders->is_complete) {
      outcome_ = orders ? Result<void>() : orders.error();
      return;
    }
    owner_ = orders->dataset;
    if (const Id before = std::exchange(rights_, orders->rights);
        !before.empty() && before != rights_) {
      if (const auto opened = open_server(); !opened) {
        outcome_ = opened;
        return;
      }
      report();
    }
    if (std::exchange(members_, orders->members) != members_) {
      fetcher_.forget_idle();
    }
    set_room(orders->has_room);
    queue_.insert(queue_.end(), orders->numbers.begin(), orders->numbers.end());
    has_more_ = wanted == 0 ? has_more_ : orders->numbers.size() == wanted;
    if (wanted > 0) {
      next_number_ = has_more_ ? orders->numbers.back() + 1 : 0;
    }
    begin_blobs();
  }

  void set_room(bool has_room) {
    if (!has_room && !std::exchange(has_told_of_room_, true)) {
      log::info("the pool has no more room for it, so readers get the rest from the source");
    }
    has_room_ = has_room;
    fetcher_.expect_completion(has_room);
    if (!has_room) {
      queue_.clear();
      begun_.clear();
    }
  }

  void on_begun(uint32_t number) {
    begun_.push_back(number);
    cluster_.loop().post(lifetime_.guard([this] { begin_blobs(); }));
  }

  [[nodiscard]] std::vector<wire::SourceFaultData> faults() const {
    std::vector<wire::SourceFaultData> all;
    all.reserve(faults_.size());
    for (const auto& [path, fault] : faults_) {
      all.push_back({.path = path, .message = fault.message});
    }
    return all;
  }

  void on_chunk(const wire::PlannedChunkData& chunk, const Result<void>& read) {
    if (read) {
      trouble_.clear();
      away_pauses_.reset();
      if (const auto fault = faults_.find(chunk.path);
          fault != faults_.end() && fault->second.file_offset == chunk.file_offset) {
        faults_.erase(fault);
      }
    } else if (const Error& error = read.error(); error.code == Errc::unavailable) {
      if (std::exchange(trouble_, error.message).empty()) {
        log::warning("cannot reach the source: {}", error.message);
      }
      away_until_ = Clock::now() < away_until_ ? away_until_ : Clock::now() + away_pauses_.next();
    } else if (faults_.size() < kMostFaults &&
               faults_.try_emplace(chunk.path, Fault{chunk.file_offset, error.message}).second) {
      log::error("{}", error.message);
      if (!std::exchange(has_told_of_faults_, true)) {
        log::warning(
            "the version cannot become complete without that file, so this loader goes on serving "
            "the others until it is stopped.\nTo get a complete version, stage again and load that "
            "one.");
      }
    }
  }

  // Those that readers have begun go first, since they hold memory.
  void begin_blobs() {
    std::erase_if(resting_, [now = Clock::now()](const auto& each) { return each.second <= now; });
    while (has_room_ && open_.size() < kBlobsAtOnce && Clock::now() >= away_until_ &&
           !(begun_.empty() && queue_.empty())) {
      std::deque<uint32_t>& from = begun_.empty() ? queue_ : begun_;
      const uint32_t number = from.front();
      from.pop_front();
      if (resting_.contains(number)) {
        fetcher_.abandon(number);
      } else if (open_.insert(number).second) {
        fetcher_.read_whole(number, lifetime_.guard(std::bind_front(&Loader::store, this, number)));
      }
    }
    if (has_room_ && has_more_ && queue_.size() < kQueuedBlobs / 2) {
      report();
    }
  }

  void store(uint32_t number, const Result<Fetcher::Whole>& whole) {
    if (!whole) {
      finish(number, false, whole.error());
      return;
    }
    const Callback<void> done = lifetime_.guard([this, number](const Result<void>& stored) {
      fetcher_.release(number, static_cast<bool>(stored));
      finish(number, true, stored);
    });
    const auto commit = [this, number, notes = whole->notes, done](const Result<void>& sent) {
      if (!sent) {
        done(sent);
        return;
      }
      cluster_.meta().call(
          meta_rpc::kCommitLoaded, {.version = backing_.version, .number = number, .notes = notes},
          Clock::now() + timeout_,
          [done](const auto& reply) { done(reply ? Result<void>() : reply.error()); });
    };
    sender_.send({planned_blob(backing_.version, number), owner_, whole->length, backing_.version},
                 {whole->sealed}, lifetime_.guard(commit));
  }

  void allocate(std::vector<wire::BlobWishData> wishes,
                const Callback<wire::PlacementsData>& done) {
    cluster_.meta().call(meta_rpc::kAllocate,
                         {.upload = backing_.version, .blobs = std::move(wishes)},
                         Clock::now() + timeout_, lifetime_.guard([done](const auto& reply) {
                           done(reply ? Result(reply->body) : reply.error());
                         }));
  }

  void finish(uint32_t number, bool was_read, const Result<void>& stored) {
    open_.erase(number);
    if (!stored && stored.error().code != Errc::not_found) {
      const Errc code = stored.error().code;
      const bool is_passing = was_read || code == Errc::unavailable;
      resting_[number] = Clock::now() + (is_passing ? kPauseAfterRefusal : kPauseAfterFault);
      if (code == Errc::no_space) {
        set_room(false);
      }
    }
    cluster_.loop().post(lifetime_.guard([this] { begin_blobs(); }));
    if (stored && open_.empty() && queue_.empty()) {
      report();
    }
  }

  Cluster& cluster_;
  const wire::BackingData& backing_;
  Duration timeout_;
  std::string host_;
  bool encrypts_;
  const Id member_ = Id::random();
  Id owner_;
  Id rights_;
  Id members_;
  SourceSet sources_;
  Fetcher fetcher_;
  std::unique_ptr<ReadServer> server_;
  BlobSender sender_;

  // Of blobs, by number.
  std::deque<uint32_t> queue_;
  std::deque<uint32_t> begun_;
  std::set<uint32_t> open_;
  std::map<uint32_t, Deadline> resting_;
  uint32_t next_number_ = 0;
  bool has_more_ = false;
  bool has_room_ = false;
  bool has_told_of_room_ = false;
  bool has_told_of_faults_ = false;

  struct Fault {
    uint64_t file_offset = 0;
    std::string message;
  };
  std::map<std::string, Fault> faults_;  // By path.
  std::string trouble_;
  Deadline away_until_;
  Backoff away_pauses_{1s, 30s};

  bool is_reporting_ = false;
  std::optional<Result<void>> outcome_;
  Timer next_report_;
  Lifetime lifetime_;
};

// Readers reach it on the network that they reach the stores on.
Result<std::string> host_for_readers(Cluster& cluster, const ClusterFile& file) {
  Address server = file.meta;
  for (const wire::StoreInfoData& store : cluster.catalog().stores) {
    if (const auto address = Address::parse(store.address); address && !address->is_loopback()) {
      server = *address;
    }
  }
  Resolver resolver(cluster.loop());
  const Candidates candidates =
      TRY(cluster.loop().await<Candidates>([&](auto done) { resolver.resolve(server, done); }));
  return local_host_towards(candidates.front());
}

// A loader reads with its own user's rights, which may exceed those of whoever chose the sources.
Result<void> check_may_load(const ClusterFile& file, const wire::BackingData& backing,
                            const std::vector<std::string>& named) {
  if (backing.grant.empty() || backing.grant == file.credential.self.grant) {
    return {};
  }
  for (const std::string& source : backing.sources) {
    if (std::ranges::count(named, source) == 0) {
      return fail(Errc::denied,
                  "the holder of another grant has chosen {} as its source, and you would read "
                  "there with your own rights.\nTo agree, name it with --source.",
                  quote(source));
    }
  }
  return {};
}

}  // namespace

Result<Loaded> run(const ClusterFile& file, const LoadOptions& options) {
  const auto cluster = TRY(Cluster::connect(file));
  CancelToken cancel_token;
  const StopSignal stop(cluster->loop(), &cancel_token);
  const wire::VersionInfoData version = TRY(options.name.find(cluster->catalog().versions));
  const wire::LoadsData listed =
      TRY(cluster->meta().ask(meta_rpc::kListLoads, {}, options.timeout));
  const auto state = std::ranges::find_if(listed.loads, [&](const wire::LoadStateData& each) {
    return each.backing && each.backing->version == version.id;
  });
  if (state == listed.loads.end()) {
    return Loaded{version, true};
  }
  TRY(check_may_load(file, *state->backing, options.sources));
  log::info("loading {} from {}", label_of(version),
            quote(fmt::format("{}", fmt::join(state->backing->sources, ", "))));
  cluster->watcher().watch();
  Loader loader(*cluster, *state->backing, options, cancel_token,
                TRY(host_for_readers(*cluster, file)), file.credential.encrypts);
  TRY(loader.start());
  cluster->loop().run_until([&] { return stop.received() || loader.outcome(); });
  const std::optional<Result<void>> outcome = loader.outcome();
  std::ignore = cancel_token.note(Result<void>(Error(Errc::interrupted)));
  loader.leave();
  TRY(outcome.value_or(Result<void>()));
  return Loaded{version, outcome.has_value()};
}

}  // namespace stokefs::loader
