#include "fs/overlay/invalidator.h"

#include "core/process.h"

namespace stokefs::overlay {
namespace {

constexpr size_t kPageThreads = 4;
constexpr Duration kLongestNameWait = 1s;  // A rename holds the lock while it copies.

std::vector<uint64_t> all_nodes_of(uint64_t directory) {
  if (is_upper(directory)) {
    return {directory};
  }
  const Inode inode = Inode::from(directory);
  return {plain_node(directory), Inode{inode.slot, true, inode.position}.number()};
}

}  // namespace

Invalidator::Invalidator(EventLoop& loop, Session& session, PushFilter& pushes,
                         OpenVersions& versions, const SharedState& shared)
    : session_(session),
      pushes_(pushes),
      versions_(versions),
      shared_(shared),
      patience_(loop),
      names_(loop, 1),
      attributes_(loop, 1),
      pages_(loop, kPageThreads) {}

// Its own change holds the parent's lock, and the kernel deals with the name unless that is
// interrupted.
void Invalidator::on_mark(uint64_t node, Mark mark, bool is_own, const Action& done) {
  if (mark == kCopied) {
    pushes_.note_change(node);
  }
  if (shared_.worker_restarts == 0 && !shown_slots_.contains(Inode::from(node).slot)) {
    done();
    return;
  }
  attributes_.submit<void>(
      [this, node] {
        std::ranges::for_each(all_nodes_of(node),
                              std::bind_front(&Session::forget_attributes, &session_));
        return Result<void>();
      },
      [=, this](const Result<void>&) {
        if (mark == kCopied) {  // A copy keeps its node, so the name stays right.
          done();
        } else if (is_own) {
          forget_entry(node, [] {});
          done();
        } else {
          forget_entry(node, done);
        }
      });
}

void Invalidator::forget_entry(uint64_t node, const Action& done) {
  find_place(versions_, node, [this, done](const Result<LowerPlace>& place) {
    if (place) {
      forget_name(place->parent, std::string(place->entry.name()), done);
    } else {
      done();
    }
  });
}

void Invalidator::forget_name(uint64_t parent, const std::string& name, const Action& done) {
  waiters_.push_back(done);
  names_.submit<void>(
      [this, parent, name] {
        for (const uint64_t node : all_nodes_of(parent)) {
          session_.forget_name(node, name);
        }
        return Result<void>();
      },
      [this](const Result<void>&) { release_waiters(); });
  release_waiters();
}

void Invalidator::on_announcing(bool is_announcing) {
  is_announcing_ = is_announcing;
  release_waiters();
}

// Forgetting a name takes its directory's lock, which a caller may hold while it waits for the
// other mounts. If those waited for this one meanwhile, none could go on.
void Invalidator::release_waiters() {
  const Action release = [this] {
    patience_.cancel();
    for (const Action& waiter : std::exchange(waiters_, {})) {
      waiter();
    }
  };
  if (is_announcing_ || names_.unfinished() == 0) {
    release();
  } else if (!patience_.running()) {
    patience_.start(kLongestNameWait, release);
  }
}

void Invalidator::drop_pages(uint64_t node, bool spares_mappings, const Callback<bool>& done,
                             std::optional<uint64_t> new_size) {
  pages_.submit<bool>(
      [this, node, spares_mappings, new_size] {
        if (spares_mappings && is_mapped_for_writing(session_.device(), node)) {
          return false;
        }
        if (new_size) {
          session_.raise_size(node, *new_size);
        }
        session_.drop_pages(node, 0, 0);
        return true;
      },
      done);
}

void Invalidator::find_open_nodes(const Callback<std::set<uint64_t>>& done) {
  pages_.submit<std::set<uint64_t>>([] { return inodes_in_use(); }, done);
}

}  // namespace stokefs::overlay
