#include "fs/drain/round_runner.h"

#include <sys/stat.h>

#include <algorithm>

#include "core/crew.h"
#include "core/text.h"

namespace stokefs::drain {
namespace {

using scratch::MirrorData;

// A batch is copied side by side, and then appears in order.
constexpr size_t kCopiers = 8;
constexpr size_t kItemsPerBatch = 128;
constexpr uint64_t kBytesPerBatch = 256 * kMiB;
constexpr size_t kLargeItemsPerBatch = 4;

constexpr Duration kLeaseTrustedFor = scratch::kDrainerLease / 4;

Result<void> about(const std::string& path, const Result<void>& outcome) {
  return outcome ? outcome : outcome.error().within(quote(path));
}

class Runner {
 public:
  Runner(scratch::Remote& remote, Target& target, Plan plan, Progress& progress, Drained& drained)
      : remote_(remote),
        target_(target),
        plan_(std::move(plan)),
        progress_(progress),
        drained_(drained),
        done_bytes_(drained.bytes),
        total_bytes_(drained.bytes) {
    for (const auto& [path, mirror] : plan_.mirrors) {
      paths_[{mirror.inode, mirror.version}] = path;
    }
    for (const Step& step : plan_.steps) {
      total_bytes_ += step.kind == Step::Kind::place ? step.item.inode.used_bytes : 0;
      for (const Item& member : step.members) {
        total_bytes_ += member.inode.used_bytes;
      }
    }
  }

  Result<void> run() {
    std::vector<const Item*> waiting;
    for (const Step& step : plan_.steps) {
      if (step.kind == Step::Kind::place) {
        waiting.push_back(&step.item);
        continue;
      }
      TRY(place(std::exchange(waiting, {})));
      TRY(step.kind == Step::Kind::place_tree ? place_tree(step) : set_attributes(step.item));
    }
    TRY(place(waiting));
    TRY(remove({plan_.removed.begin(), plan_.removed.end()}));
    TRY(forget(plan_.forgotten));
    return record(folders_);
  }

 private:
  using Items = std::span<const Item* const>;

  // Where a folder's members are published while it is being built.
  struct Site {
    std::string_view folder;
    std::string hidden;
  };

  // A drainer that has been stopped for long must not undo its successor's work.
  Result<void> check_lease() {
    while (Clock::now() - lease_confirmed_ > kLeaseTrustedFor) {
      const Deadline asked = Clock::now();
      TRY(remote_.ask(scratch::kDescribe, {}));
      lease_confirmed_ = asked;
    }
    return remote_.halt().check();
  }

  Result<void> record(const std::vector<MirrorData>& mirrors) {
    for (const MirrorData& mirror : mirrors) {
      plan_.mirrors[mirror.path] = mirror;
      paths_[{mirror.inode, mirror.version}] = mirror.path;
    }
    return put_mirrors(remote_, mirrors);
  }

  // What it replaces is still told by its mode.
  Result<void> put_in_doubt(Items items) {
    std::vector<MirrorData> mirrors;
    for (const Item* item : items) {
      const auto old = plan_.mirrors.find(item->path);
      mirrors.push_back(old == plan_.mirrors.end() ? mirror_of(*item) : old->second);
      mirrors.back().version = 0;
    }
    return record(mirrors);
  }

  Result<void> confirm(Items items) {
    TRY(target_.settle());
    std::vector<MirrorData> mirrors;
    for (const Item* item : items) {
      mirrors.push_back(mirror_of(*item));
      if (S_ISDIR(item->inode.mode)) {
        folders_.push_back(mirrors.back());
        mirrors.back().version = 0;
      } else {
        ++drained_.files;
      }
    }
    drained_.bytes = done_bytes_;
    return record(mirrors);
  }

  template <class Paths>
  Result<void> forget(const Paths& paths) {
    std::vector<MirrorData> mirrors;
    mirrors.reserve(paths.size());
    for (const std::string& path : paths) {
      mirrors.push_back({.path = path});
    }
    return record(mirrors);
  }

  Result<void> set_attributes(const Item& item) {
    TRY(check_lease());
    TRY(about(item.path, target_.set_attributes(item)));
    return record({mirror_of(item)});
  }

  [[nodiscard]] std::string twin_of(const Item& item) const {
    const auto path = paths_.find({item.inode.number, item.inode.version});
    return path != paths_.end() && is_current(plan_.mirrors.at(path->second), item.inode)
               ? path->second
               : "";
  }

  Result<std::vector<Target::SharedPrepared>> prepare(Items batch) {
    std::vector<Target::SharedPrepared> prepared(batch.size());
    Halt failure;
    const auto on_progress = [&](uint64_t bytes) {
      const std::scoped_lock lock(mutex_);
      progress_.advanced(done_bytes_ += bytes, total_bytes_);
      return failure.check();
    };
    Crew crew(failure, kCopiers);
    for (size_t i = 0; i < batch.size(); ++i) {
      crew.submit([&, i, twin = twin_of(*batch[i])]() -> Result<void> {
        PieceReader content(remote_, batch[i]->inode, on_progress);
        auto made = target_.prepare(*batch[i], twin, content);
        if (!made) {
          return about(batch[i]->path, made.error());
        }
        prepared[i] = *made;
        return {};
      });
    }
    TRY(crew.finish());
    return prepared;
  }

  // A second name of a file waits for the first, which it may be linked to.
  static size_t batch_size(Items items) {
    std::set<uint64_t> inodes;
    uint64_t bytes = 0;
    for (const Item* item : items) {
      if (inodes.size() == kItemsPerBatch ||
          (bytes >= kBytesPerBatch && inodes.size() >= kLargeItemsPerBatch) ||
          !inodes.insert(item->inode.number).second) {
        break;
      }
      bytes += item->inode.used_bytes;
    }
    return inodes.size();
  }

  Result<void> place(Items items, const Site* site = nullptr) {
    while (!items.empty()) {
      const Items batch = items.first(batch_size(items));
      items = items.subspan(batch.size());
      const auto prepared = TRY(prepare(batch));
      TRY(site == nullptr ? put_in_doubt(batch) : Result<void>());
      for (size_t i = 0; i < batch.size(); ++i) {
        const Item& item = *batch[i];
        TRY(site == nullptr
                ? publish(item, *prepared[i])
                : about(item.path,
                        target_.publish(site->hidden + item.path.substr(site->folder.size()), item,
                                        *prepared[i], 0)));
      }
      TRY(site == nullptr ? confirm(batch) : Result<void>());
    }
    return {};
  }

  Result<void> publish(const Item& item, Target::Prepared& prepared) {
    const uint32_t old_mode = plan_.mirrors.at(item.path).mode;
    if (S_ISDIR(old_mode) && !S_ISDIR(item.inode.mode)) {
      // '0' follows '/'.
      TRY(remove({plan_.removed.lower_bound(item.path + '/'),
                  plan_.removed.lower_bound(item.path + '0')}));
    }
    if (const auto old = plan_.in_the_way.extract(item.path)) {
      TRY(take_away(old.mapped()));
    }
    TRY(check_lease());
    return about(item.path, target_.publish(item.path, item, prepared, old_mode));
  }

  Result<void> place_tree(const Step& step) {
    std::vector<const Item*> items{&step.item};
    for (const Item& member : step.members) {
      items.push_back(&member);
    }
    const Site site{step.item.path, target_.hidden_path()};
    if (site.hidden.empty()) {
      std::erase_if(items, [this](const Item* item) {
        const auto mirror = plan_.mirrors.find(item->path);
        return mirror != plan_.mirrors.end() && is_current(mirror->second, item->inode);
      });
      return place(items);
    }
    TRY(place(items, &site));
    TRY(put_in_doubt(items));
    TRY(doubt({plan_.removed.lower_bound(step.item.path + '/'),
               plan_.removed.lower_bound(step.item.path + '0')}));
    TRY(check_lease());
    TRY(about(step.item.path, target_.move_folder(site.hidden, step.item.path, plan_.removed)));
    return confirm(items);
  }

  Result<void> doubt(const std::vector<std::string>& paths) {
    std::vector<MirrorData> mirrors;
    for (const std::string& path : paths) {
      mirrors.emplace_back(plan_.mirrors.at(path)).version = 0;
    }
    return record(mirrors);
  }

  Result<void> remove(const std::vector<std::string>& paths) {
    TRY(take_away(paths));
    for (const std::string& path : paths) {
      plan_.removed.erase(path);
    }
    return forget(paths);
  }

  // The newest file goes first, so a marker never outlasts what it vouches for.
  Result<void> take_away(std::vector<std::string> paths) {
    TRY(doubt(paths));
    std::ranges::sort(paths, std::greater(), [this](const std::string& path) {
      const MirrorData& mirror = plan_.mirrors.at(path);
      return std::tuple(S_ISDIR(mirror.mode) ? 0 : mirror.order + 1, std::string_view(path));
    });
    for (const std::string& path : paths) {
      TRY(check_lease());
      TRY(about(path, target_.remove(path, plan_.mirrors.at(path).mode)));
    }
    return target_.settle();
  }

  scratch::Remote& remote_;
  Target& target_;
  Plan plan_;
  std::map<std::pair<uint64_t, uint64_t>, std::string> paths_;  // By inode and version.
  std::vector<MirrorData> folders_;
  Deadline lease_confirmed_;

  std::mutex mutex_;
  Progress& progress_;
  Drained& drained_;
  uint64_t done_bytes_;
  uint64_t total_bytes_;
};

}  // namespace

Result<void> run_plan(scratch::Remote& remote, Target& target, Plan plan, Progress& progress,
                      Drained& drained) {
  if (plan.steps.empty() && plan.removed.empty() && plan.forgotten.empty()) {
    return {};
  }
  TRY(target.begin_round());
  Result<void> outcome = Runner(remote, target, std::move(plan), progress, drained).run();
  target.end_round();
  return outcome;
}

Result<void> put_mirrors(scratch::Remote& remote, std::span<const MirrorData> mirrors) {
  while (!mirrors.empty()) {
    const auto page = mirrors.first(std::min(mirrors.size(), scratch::kMirrorsPerMessage));
    TRY(remote.ask(scratch::kPutMirrors, {.mirrors = {page.begin(), page.end()}}));
    mirrors = mirrors.subspan(page.size());
  }
  return {};
}

}  // namespace stokefs::drain
