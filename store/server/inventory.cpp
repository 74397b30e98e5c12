#include "store/server/inventory.h"

#include <numeric>

#include "core/log.h"
#include "core/text.h"

namespace stokefs {
namespace {

constexpr Duration kInventoryPatience = 30s;
constexpr Duration kPauseAfterFailure = 1s;
constexpr Duration kLeastRest = 60s;

// Staging again waits for every store's sweep, so that must not take a round trip for each folder.
constexpr unsigned kFoldersAtOnce = 8;
static_assert(kFolders % kFoldersAtOnce == 0);

}  // namespace

Inventory::Inventory(EventLoop& loop, MetaClient& meta, BlobFiles& files, Checker& checker,
                     const Id& store, bool delete_unknown)
    : meta_(meta),
      files_(files),
      checker_(checker),
      store_(store),
      delete_unknown_(delete_unknown),
      soon_(loop),
      pause_(loop) {}

uint64_t Inventory::unknown_bytes() const {
  return std::accumulate(unknown_bytes_.begin(), unknown_bytes_.end(), uint64_t{0});
}

void Inventory::sweep_now(Action done) {
  on_next_swept_ = std::move(done);
  begin_sweep();
}

void Inventory::sweep_soon() {
  if (soon_.running()) {
    return;
  }
  soon_.start(std::max(next_soon_ - Clock::now(), Duration()), [this] {
    next_soon_ = Clock::now() + kLeastRest;
    if (!on_next_swept_) {
      sweep_now([] {});
    }
  });
}

void Inventory::begin_sweep() {
  if (on_next_swept_ && !std::exchange(is_sweeping_, true)) {
    on_swept_ = std::exchange(on_next_swept_, nullptr);
    sweep_from(0);
  }
}

void Inventory::sweep_from(unsigned folder) {
  if (folder < kFolders) {
    struct Step {
      unsigned unfinished = kFoldersAtOnce;
      bool has_failed = false;
    };
    const auto on_taken = lifetime_.guard([this, folder,
                                           step = std::make_shared<Step>()](const auto& blobs) {
      step->has_failed |= !blobs;
      if (--step->unfinished > 0) {
        return;
      }
      const unsigned next = step->has_failed ? folder : folder + kFoldersAtOnce;
      pause_.start(step->has_failed ? kPauseAfterFailure : 0s, [this, next] { sweep_from(next); });
    });
    for (unsigned each = folder; each < folder + kFoldersAtOnce; ++each) {
      take(each, on_taken);
    }
    return;
  }
  if (unknown_bytes() > 0) {
    log::warning(
        "keeping {} of blobs that the metadata service has never heard of; if no other copy of its "
        "database needs them, start this store once with --delete-unknown",
        format_size(unknown_bytes()));
  }
  is_sweeping_ = delete_unknown_ = false;
  on_swept_();
  begin_sweep();
}

void Inventory::take(unsigned folder, const Callback<std::vector<Id>>& done) {
  files_.list(folder, lifetime_.guard([this, folder, done](const Result<std::vector<Id>>& listed) {
    // The blobs of a folder that cannot be listed are then checked one by one.
    const std::vector<Id> blobs = listed ? *listed : std::vector<Id>();
    meta_.call(meta_rpc::kInventory,
               {.store = store_, .folder = static_cast<uint8_t>(folder), .blobs = blobs},
               Clock::now() + kInventoryPatience, lifetime_.guard([=, this](const auto& reply) {
                 if (!reply) {
                   done(reply.error());
                   return;
                 }
                 check_doubted(reply->body.doubted,
                               lifetime_.guard([=, this, strays = reply->body.unrecorded] {
                                 settle_unrecorded(
                                     folder, strays, [=](const Result<void>& settled) {
                                       done(settled ? Result(blobs) : settled.error());
                                     });
                               }));
               }));
  }));
}

void Inventory::check_doubted(const std::vector<Id>& blobs, const Action& done) {
  if (blobs.empty()) {
    done();
    return;
  }
  const auto left = std::make_shared<std::pair<size_t, Action>>(blobs.size(), done);
  for (const Id& blob : blobs) {
    checker_.check(blob, true, [left](const Result<void>&) {
      if (--left->first == 0) {
        left->second();
      }
    });
  }
}

void Inventory::settle_unrecorded(unsigned folder, const std::vector<Id>& blobs,
                                  const Callback<void>& done) {
  if (blobs.empty()) {
    unknown_bytes_.at(folder) = 0;
    done({});
    return;
  }
  const Callback<Reply<wire::OrphansData>> on_verdict =
      lifetime_.guard([this, folder, done](const Result<Reply<wire::OrphansData>>& reply) {
        if (!reply) {
          done(reply.error());
          return;
        }
        std::vector<Id> unknown;
        uint64_t bytes = 0;
        for (const wire::CopyReportData& each : reply->body.blobs) {
          unknown.push_back(each.blob);
          bytes += each.stored_bytes;
        }
        if (delete_unknown_ && bytes > 0) {
          log::info("deleting {}, {}", count_of(unknown.size(), "unknown blob"),
                    format_size(bytes));
        }
        unknown_bytes_.at(folder) = delete_unknown_ ? 0 : bytes;
        files_.drop(delete_unknown_ ? unknown : std::vector<Id>(), done);
      });
  files_.examine(
      blobs, Depth::header, lifetime_.guard([this, on_verdict](const std::vector<Examined>& found) {
        wire::OrphansData orphans{.store = store_};
        std::ranges::transform(found, std::back_inserter(orphans.blobs), report_of);
        meta_.call(meta_rpc::kOrphans, orphans, Clock::now() + kInventoryPatience, on_verdict);
      }));
}

}  // namespace stokefs
