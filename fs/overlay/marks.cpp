#include "fs/overlay/marks.h"

#include <unistd.h>

#include <ranges>

#include "core/text.h"

namespace stokefs::overlay {
namespace {

constexpr Duration kPauseAfterFailure = 500ms;
constexpr unsigned kAnnouncedShift =
    4;  // Above its marks, a node has those that all have heard of.

constexpr auto kMarkWords = std::to_array<std::pair<Mark, std::string_view>>(
    {{kCopied, "copied"}, {kCovered, "covered"}, {kRemoved, "removed"}});

std::string name_of_mark(uint32_t position, Mark mark) {
  return fmt::format(
      "{}.{}", position,
      std::ranges::find(kMarkWords, mark, &decltype(kMarkWords)::value_type::first)->second);
}

std::optional<std::pair<uint32_t, Mark>> parse_mark(std::string_view name) {
  const auto position = parse_number<uint32_t>(name.substr(0, name.find('.')));
  for (const auto& [mark, word] : kMarkWords) {
    if (position && name == name_of_mark(*position, mark)) {
      return std::pair(*position, mark);
    }
  }
  return std::nullopt;
}

}  // namespace

void make_folder(scratch::VolumeLink& link, const scratch::MakeRequestData& folder,
                 const Callback<InodeData>& done) {
  link.call(scratch::kMake, folder, [&link, folder, done](const Result<InodeData>& made) {
    if (!made && made.error().code == Errc::exists) {
      link.call(scratch::kStat, {.inode = folder.parent, .name = folder.name}, done);
    } else {
      done(made);
    }
  });
}

Marks::Marks(scratch::VolumeLink& link, const SharedState& shared, OnMark on_mark,
             std::function<void(bool)> on_announcing)
    : link_(link),
      shared_(shared),
      on_mark_(std::move(on_mark)),
      on_announcing_(std::move(on_announcing)),
      pause_(link.clients().loop()) {
  listen();
}

std::string Marks::folder_name(uint32_t slot) const {
  return ".stokefs-marks-" + shared_.version_in(slot).hex();
}

uint8_t Marks::of(uint64_t lower_node) const {
  const auto found = marks_.find(plain_node(lower_node));
  return found == marks_.end() ? 0 : found->second % (1U << kAnnouncedShift);
}

bool Marks::are_all_removed(uint64_t first_node, uint32_t count) const {
  return std::ranges::all_of(std::views::iota(first_node, first_node + count),
                             [this](uint64_t node) { return (of(node) & kRemoved) != 0; });
}

// This call follows the first of listen() on one connection, so no mark can slip between them.
void Marks::load(uint64_t node, const Callback<void>& done) {
  const uint32_t slot = Inode::from(node).slot;
  if (versions_[slot].is_loaded) {
    done({});
    return;
  }
  read_new(slot, then(done, [this, slot, done] {
             versions_[slot].is_loaded = true;
             done({});
           }));
}

void Marks::listen() {
  const auto go_on = [this](const Id& heard, const Result<void>& outcome) {
    heard_ = outcome ? heard : heard_;
    pause_.start(outcome ? 0s : kPauseAfterFailure, [this] { listen(); });
  };
  link_.clients().meta().call(
      scratch::kListen, {.volume = link_.volume().id, .member = shared_.client, .heard = heard_},
      Clock::now() + (2 * meta_rpc::kLongestWatch), [this, go_on](const auto& reply) {
        if (reply) {
          catch_up(0, std::bind_front(go_on, reply->body.heard));
        } else {
          go_on({}, reply.error());
        }
      });
}

void Marks::catch_up(uint32_t from_slot, const Callback<void>& done) {
  const auto next = versions_.lower_bound(from_slot);
  if (next == versions_.end()) {
    done({});
    return;
  }
  read_new(next->first, then(done, [this, slot = next->first, done] { catch_up(slot + 1, done); }));
}

void Marks::read_new(uint32_t slot, const Callback<void>& done) {
  const Version& version = versions_[slot];
  if (version.folder == 0) {
    link_.call(scratch::kStat, {.inode = scratch::kRoot, .name = folder_name(slot)},
               or_absent(then(done, [this, slot, done](const InodeData& folder) {
                 if (folder.number == 0) {
                   done({});
                   return;
                 }
                 versions_[slot].folder = folder.number;
                 read_new(slot, done);
               })));
    return;
  }
  link_.call(scratch::kList, {.inode = version.folder, .after = version.after},
             then(done, [this, slot, done](const scratch::ListingData& page) {
               take(slot, page, [this, slot, done, has_more = !page.next.empty()] {
                 if (has_more) {
                   read_new(slot, done);
                 } else {
                   done({});
                 }
               });
             }));
}

void Marks::take(uint32_t slot, const scratch::ListingData& page, const Action& done) {
  const auto open = std::make_shared<size_t>(1);
  const Action close_one = [open, done] {
    if (--*open == 0) {
      done();
    }
  };
  Version& version = versions_[slot];
  for (const scratch::EntryData& entry : page.entries) {
    version.after = std::max(version.after, entry.offset);
    const auto parsed = parse_mark(entry.name);
    if (!parsed) {
      continue;
    }
    const auto [position, mark] = *parsed;
    const uint64_t node = Inode{.slot = slot, .position = position}.number();
    if (uint8_t& known = marks_[node]; (std::exchange(known, known | mark) & mark) == 0) {
      ++*open;
      on_mark_(node, mark, false, close_one);
    }
  }
  close_one();
}

void Marks::add(uint64_t lower_node, Mark mark, const Callback<void>& done,
                const scratch::Terms& terms) {
  const Inode inode = Inode::from(lower_node);
  const uint64_t node = plain_node(lower_node);
  if ((of(node) & mark) != 0) {
    announce(node, mark, done);
    return;
  }
  scratch::MakeRequestData request{.parent = versions_[inode.slot].folder,
                                   .name = name_of_mark(inode.position, mark),
                                   .mode = S_IFREG | 0644,
                                   .uid = geteuid(),
                                   .gid = getegid()};
  if (request.parent == 0) {
    request.parent = scratch::kRoot;
    request.name = folder_name(inode.slot);
    request.mode = S_IFDIR | 0755;
    make_folder(link_, request, then(done, [=, this](const InodeData& folder) {
                  versions_[inode.slot].folder = folder.number;
                  add(node, mark, done, terms);
                }));
    return;
  }
  link_.call(
      scratch::kMake, request,
      [=, this](const Result<InodeData>& made) {
        if (!made && made.error().code != Errc::exists) {
          done(made.error());
          return;
        }
        marks_[node] |= mark;
        on_mark_(node, mark, true, [=, this] { announce(node, mark, done); });
      },
      terms);
}

// Also for another mount's mark, of which a third may have yet to hear.
void Marks::announce(uint64_t node, Mark mark, const Callback<void>& done) {
  const auto announced = static_cast<uint8_t>(mark << kAnnouncedShift);
  if ((marks_[node] & announced) != 0) {
    done({});
    return;
  }
  ++announcements_;
  on_announcing_(true);
  link_.clients().meta().call(scratch::kAnnounce,
                              {.volume = link_.volume().id, .member = shared_.client},
                              Clock::now() + link_.timeout(), [=, this](const auto& reply) {
                                if (reply) {
                                  marks_[node] |= announced;
                                }
                                on_announcing_(--announcements_ > 0);
                                done(reply ? Result<void>() : reply.error());
                              });
}

}  // namespace stokefs::overlay
