#include "transfer/stage/stager.h"

#include <unistd.h>

#include <algorithm>

#include "client/job_identity.h"
#include "meta/protocol/dataset_name.h"
#include "meta/protocol/planned_blob.h"
#include "transfer/stage/index_sender.h"
#include "transfer/stage/index_writer.h"
#include "transfer/stage/tree_checks.h"
#include "transfer/stage/unpacker.h"

namespace stokefs {
namespace {

// Archives are read twice, to learn their size, before anything is evicted for them. If the stores
// have room for this many times what they take, they are first tried with no eviction.
constexpr uint64_t kLikelyExpansion = 4;

}  // namespace

std::optional<Stager::Base> Stager::Base::find(const wire::CatalogData& catalog,
                                               const StageOptions& options) {
  const auto newest = VersionName{.name = options.name}.find(catalog.versions);
  if (!newest) {
    return std::nullopt;
  }
  const auto health = std::ranges::find(catalog.ailing, newest->id, &wire::HealthData::version);
  return Base{
      *newest,
      catalog.health_is_unknown || (health != catalog.ailing.end() && health->lost_bytes > 0),
      options.evict && !contains(catalog.in_use, newest->id) && !meta_rpc::is_pinned(*newest)};
}

Stager::Stager(Cluster& cluster, ClusterThread<>& thread, StageContext& context, Intake& intake,
               wire::UploadData upload, bool must_measure)
    : options_(intake.options()),
      must_measure_(must_measure),
      clients_(cluster.clients()),
      thread_(thread),
      context_(context),
      intake_(intake),
      base_(Base::find(cluster.catalog(), options_)),
      lease_(clients_, thread, context, std::move(upload), options_.evict),
      uploader_(clients_, thread, context, lease_),
      overflow_(thread, context, lease_, uploader_),
      rendezvous_(thread, context, lease_, intake, base_ ? &base_->version : nullptr) {
  staged_.replicas = lease_.upload().replicas;
}

void Stager::work() {
  std::ignore = context_.cancel_token().note(run_caught([this] { return prepare(); }));
}

Result<Staged> Stager::conclude() {
  Result<void> outcome = context_.cancel_token().check();
  if (outcome && request_) {
    outcome = publish(*request_);
  }
  if (!outcome) {
    const Errc code = outcome.error().code;
    const bool may_resume =
        options_.may_resume && (code == Errc::interrupted || code == Errc::unavailable);
    uploader_.reservations().release_all();
    lease_.end(may_resume, outcome.error().message);
    return may_resume && !options_.dry_run && uploader_.has_written()
               ? outcome.error().with_remedy(
                     "What it has sent is kept, and the same command goes on from there.")
               : outcome.error();
  }
  if (!request_) {
    lease_.end(false);
  }
  if (!options_.dry_run) {
    staged_.evicted = lease_.evicted();
    tell_own_job();
  }
  staged_.transport = clients_.stores().transport();
  return staged_;
}

// For its other nodes, should they come to the name after another job has staged it again.
void Stager::tell_own_job() {
  if (const JobIdentity job = JobIdentity::of(getpid()); !job.slurm.empty()) {
    std::ignore = clients_.meta().ask(meta_rpc::kAgree,
                                      {.job = job.slurm,
                                       .name = options_.name,
                                       .staged_number = staged_.version,
                                       .kept_until_unix_s = job.ends_unix_s},
                                      kCommandPatience);
  }
}

Result<void> Stager::prepare() {
  // The other parts must see this one, however long it takes to list.
  if (options_.parts > 1) {
    TRY(lease_.begin());
  }
  TRY(intake_.list(context_));
  if (TRY(is_up_to_date())) {
    return {};
  }
  if (!options_.dry_run) {
    TRY(lease_.begin());
    lease_.report({.source_state = intake_.state()});
  }
  ledger_.trust_stamps(intake_.trusts_stamps());
  TRY(read_receipts());
  const std::vector<const ArchiveJob*> archives = rendezvous_.own_archives();
  for (const ArchiveJob* archive : archives) {
    for (const Piece& piece : archive->pieces.all) {
      TRY(piece.source->check_not_archived(piece.file));
    }
  }
  const bool measures = TRY(should_measure(archives));
  is_on_trial_ = !measures && can_measure() && !archives.empty();
  lease_.set_may_evict(options_.evict && !is_on_trial_);
  const Route route = options_.evict && !can_measure() ? Route::overflow : Route::stores;
  const uint64_t archive_bytes = TRY(read_archives(archives, measures ? Route::none : route, true));
  is_on_trial_ = false;
  lease_.set_may_evict(options_.evict);
  Tree tree = TRY(Tree::settle(intake_, context_.cancel_token()));
  const bool is_whole = options_.parts == 1 || intake_.archives().empty();
  if (is_whole) {
    TRY(check(tree));
  }
  FileSender sender(tree, intake_, ledger_, options_.part, options_.parts);
  if (options_.on_demand) {
    TRY(plan(sender));
    return finish(tree);
  }
  TRY(make_room(sender, measures ? archive_bytes : overflow_.stored_bytes()));
  if (options_.parts > 1 && !options_.dry_run && TRY(rendezvous_.publication())) {
    return join_parts(tree);
  }
  TRY(overflow_.flush());
  TRY(measures ? read_archives(archives, Route::stores, false) : 0);
  TRY(pack(Route::stores, [&](Packer& packer) { return sender.send(packer); }));
  if (options_.dry_run) {
    return foretell();
  }
  return options_.parts == 1 ? finish(tree) : join_parts(tree);
}

Result<void> Stager::join_parts(Tree& tree) {
  const Rendezvous::Meeting meeting = TRY(rendezvous_.meet(ledger_));
  if (meeting.published) {
    adopt(*meeting.published, base_ && base_->version.id == meeting.published->id);
    return {};
  }
  ledger_.trust_stamps(true);  // Each part has read its share.
  TRY(read_receipts());
  if (!intake_.archives().empty()) {
    for (const wire::UploadStateData& other : meeting.others) {
      TRY(rendezvous_.take_members(other, ledger_));
    }
    tree = TRY(Tree::settle(intake_, context_.cancel_token()));
    TRY(check(tree));
  }
  FileSender rest(tree, intake_, ledger_, 0, 1);
  TRY(pack(Route::stores, [&](Packer& packer) { return rest.send(packer); }));
  return finish(tree);
}

// Whether the base will do, should it prove to have the same tree.
bool Stager::may_keep_base() const {
  const uint8_t replicas = lease_.upload().replicas;
  return !options_.repack && (options_.on_demand || !base_ || !base_->version.is_on_demand) &&
         (!base_ ||
          (!base_->is_lost && (options_.replicas == 0 ? base_->version.replicas >= replicas
                                                      : base_->version.replicas == replicas)));
}

Result<bool> Stager::is_up_to_date() {
  if (!base_ || !intake_.trusts_stamps() || !may_keep_base() || intake_.state().empty() ||
      intake_.state() != base_->version.source_state) {
    return false;
  }
  if (!options_.dry_run) {
    const auto kept = thread_.ask(meta_rpc::kKeep, {.version = base_->version.id,
                                                    .ttl_s = options_.ttl_s,
                                                    .stager = JobIdentity::of(getpid()).key});
    if (!kept) {
      return kept.error().code == Errc::stale || kept.error().code == Errc::damaged ? Result(false)
                                                                                    : kept.error();
    }
  }
  adopt(base_->version, true);
  return true;
}

void Stager::adopt(const wire::VersionInfoData& version, bool is_unchanged) {
  staged_.version = version.number;
  staged_.files = version.files;
  staged_.bytes = version.bytes;
  staged_.replicas = version.replicas;
  staged_.digest = version.digest;
  staged_.is_unchanged = is_unchanged;
  staged_.is_on_demand = version.is_on_demand;
}

Result<void> Stager::read_receipts() {
  // What two on-demand versions shared, neither could evict.
  if (base_ && !options_.repack && !(options_.on_demand && base_->version.is_on_demand)) {
    auto& base = *base_;
    base.is_lost = TRY(read_receipts_of(base.version.id, base.is_evictable)) > 0;
  }
  for (const auto& other :
       TRY(thread_.ask(meta_rpc::kListUploads, {.name = options_.name})).uploads) {
    if (other.id != lease_.upload().id && (other.repack || !options_.repack)) {
      TRY(read_receipts_of(other.id,
                           other.is_parked || other.silent_ms * 1ms >= meta_rpc::kStageIdleAfter));
    }
  }
  ledger_.settle();
  return {};
}

// Gives how many blobs cannot be shared.
Result<uint64_t> Stager::read_receipts_of(const Id& holder, bool may_go) {
  const bool will_publish = options_.part == 0 && !options_.dry_run;
  wire::ReceiptsRequestData request{.holder = holder,
                                    .replicas = lease_.upload().replicas,
                                    .borrower = will_publish ? lease_.upload().id : Id()};
  uint64_t withheld = 0;
  do {
    const wire::ReceiptsData page = TRY(thread_.ask(meta_rpc::kGetReceipts, request));
    for (const wire::ReceiptData& receipt : page.receipts) {
      TRY(ledger_.load(receipt, may_go));
    }
    withheld += page.withheld;
    request.after = page.next;
  } while (!request.after.empty());
  if (!will_publish) {
    lenders_.push_back(holder);
    lease_.spare(lenders_);
  }
  return withheld;
}

Result<void> Stager::check(Tree& tree) {
  staged_.files = tree.files();
  staged_.bytes = tree.bytes();
  return check_tree(tree, intake_, base_ ? &base_->version : nullptr, context_);
}

Result<void> Stager::send(Route route, SealedBlob blob, Action done) {
  if (route == Route::overflow) {
    return overflow_.add(std::move(blob), std::move(done));
  }
  uploader_.send(std::move(blob), std::move(done));
  return {};
}

// Gives the room that it takes, or would.
Result<uint64_t> Stager::pack(Route route, const std::function<Result<void>(Packer&)>& fill) {
  const bool sends = route != Route::none && !options_.dry_run;
  Packer packer(context_, ledger_,
                sends ? std::bind_front(&Stager::send, this, route) : Packer::Send(),
                route == Route::stores ? &uploader_.reservations() : nullptr, options_.jobs);
  TRY(context_.cancel_token().note(fill(packer)));
  TRY(uploader_.await_receipts());
  ledger_.settle();
  if (route != Route::none) {
    staged_.bytes_sent += packer.bytes_sent();
    stored_bytes_ += packer.stored_bytes();
  }
  for (auto some = ledger_.take_restamped(); !some.empty() && !options_.dry_run;
       some = ledger_.take_restamped()) {
    TRY(thread_.ask(meta_rpc::kPutReceipts, {.receipts = std::move(some)}));
  }
  return packer.stored_bytes();
}

Result<uint64_t> Stager::read_archives(std::span<const ArchiveJob* const> archives, Route route,
                                       bool lists) {
  return pack(route, [&](Packer& packer) {
    return unpack({context_, intake_, ledger_, packer, lists}, archives);
  });
}

bool Stager::can_measure() const {
  return options_.evict && !options_.dry_run && intake_.can_be_read_again();
}

Result<bool> Stager::should_measure(std::span<const ArchiveJob* const> archives) {
  if (!can_measure() || archives.empty()) {
    return false;
  }
  if (must_measure_ || options_.parts > 1) {  // One part cannot begin again alone.
    return true;
  }
  uint64_t packed_bytes = 0;
  for (const ArchiveJob* archive : archives) {
    packed_bytes += archive->file.facts.size;
  }
  return lease_.is_tight(kLikelyExpansion * packed_bytes);
}

// Where room is tight, files that may prove unchanged are read first: nothing is evicted, and
// nothing refused, on a guess.
Result<void> Stager::make_room(FileSender& sender, uint64_t archive_bytes) {
  Need need = TRY(sender.survey());
  context_.expect_bytes(need.most_bytes);
  if (options_.dry_run) {
    return {};
  }
  const bool is_joint = options_.evict && options_.parts > 1;
  if (need.least_bytes < need.most_bytes &&
      (is_joint || TRY(lease_.is_tight(archive_bytes + least_stored_bytes(need.most_bytes))))) {
    TRY(pack(Route::none, [&](Packer& packer) { return sender.send(packer); }));
    need = TRY(sender.survey());
    context_.expect_bytes(need.most_bytes);
  }
  uint64_t stored_bytes = archive_bytes + least_stored_bytes(need.most_bytes);
  if (is_joint) {
    stored_bytes = TRY(rendezvous_.add_up_needs(stored_bytes));
  }
  // The blobs that it holds and has no use for may be the room that it needs.
  if (options_.parts == 1 && !TRY(lease_.ask_for_room(stored_bytes)).obstacle.empty()) {
    TRY(lease_.release(ledger_.forget_unclaimed_that_may_go()));
  }
  if (stored_bytes > 0) {
    TRY(lease_.make_room({.stored_bytes = stored_bytes}));
  }
  if (is_joint && options_.part == 0) {
    lease_.report({.source_state = intake_.state(), .needed_bytes = stored_bytes});
  }
  return {};
}

Result<void> Stager::plan(FileSender& sender) {
  std::vector<std::string> sources = TRY(intake_.locators());
  TRY(sender.survey());
  BlobPlanner planner(lease_.upload().id, ledger_,
                      [this](wire::PutRecipesData page) -> Result<void> {
                        TRY(thread_.ask(meta_rpc::kPutRecipes, std::move(page)));
                        return {};
                      });
  TRY(sender.plan(planner));
  wire::BackingData backing = TRY(planner.finish());
  ledger_.settle();
  backing.sources = std::move(sources);
  backing.endpoint = options_.endpoint;
  backing.follows_links = options_.follow_links;
  backing.uid = geteuid();
  backing.host = host_name();
  for (uint32_t origin = 0; origin < backing.sources.size(); ++origin) {
    backing.fingerprints.push_back(intake_.source_of({.origin = origin}).fingerprint());
  }
  staged_.is_on_demand = backing.blobs > 0;
  if (staged_.is_on_demand) {
    backing_.push_back(std::move(backing));
  }
  return {};
}

Result<void> Stager::foretell() {
  lease_.spare(ledger_.has_claims() ? lenders_ : std::vector<Id>());
  const wire::RoomData room = TRY(lease_.ask_for_room(stored_bytes_));
  staged_.evicted = room.evicted;
  staged_.obstacle = room.obstacle;
  return {};
}

Result<void> Stager::finish(Tree& tree) {
  const wire::UploadData& upload = lease_.upload();
  const auto put_own = [&](uint32_t number, const Buffer& segment) -> Result<void> {
    TRY(thread_.ask(meta_rpc::kPutSegment, {.version = upload.id, .number = number}, {segment}));
    return {};
  };
  IndexSender sender(upload.id, put_own, uploader_, context_.cancel_token());
  WrittenIndex index = TRY(
      write_index(tree, intake_, ledger_, upload.id, std::bind_front(&IndexSender::add, &sender)));
  const wire::ManifestData manifest = TRY(sender.finish());
  index.blobs.insert(manifest.blobs.begin(), manifest.blobs.end());
  for (const wire::BackingData& backing : backing_) {
    std::erase_if(index.blobs, [&](const Id& blob) {
      return planned_number(upload.id, backing.blobs, blob).has_value();
    });
    index.digest = {};  // It covers bytes that have not been read.
  }
  TRY(lease_.release_all_but(index.blobs));
  staged_.digest = index.digest;
  request_ = {
      .upload = upload.id,
      .files = tree.files(),
      .bytes = tree.bytes(),
      .entries = tree.entries(),

      .blobs = index.blobs.size(),
      .digest = index.digest,
      .source_state = intake_.state(),
      .tree_state =
          Hasher().add(index.digest).add(index.attributes).add(upload.source_digest).result(),
      .ttl_s = options_.ttl_s,
      .may_confirm = may_keep_base() && backing_.empty(),
      .base_number = base_ ? base_->version.number : 0,
      .stager = JobIdentity::of(getpid()).key,
      .has_xattrs = index.has_xattrs,
      .backing = backing_,
      .manifest = {manifest}};
  return {};
}

Result<void> Stager::publish(const wire::PublishRequestData& request) {
  const wire::PublishedData published = TRY(lease_.publish(request));
  staged_.version = published.number;
  staged_.replicas = published.replicas;
  staged_.is_unchanged = published.is_unchanged;
  if (published.replaced_in_use != 0) {
    context_.warn(
        fmt::format("{}@{} is in use; other jobs that are reading it keep it until they end",
                    options_.name, published.replaced_in_use));
  }
  return {};
}

}  // namespace stokefs
