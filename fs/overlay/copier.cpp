#include "fs/overlay/copier.h"

#include <unistd.h>

#include "core/acl.h"

namespace stokefs::overlay {
namespace {

constexpr uint64_t kCopyStepBytes = 1 * kMiB;

scratch::SetRequestData times_of(const wire::Entry& entry, uint64_t inode) {
  const scratch::Time time(entry.mtime_s(), entry.mtime_ns());
  return {.inode = inode, .sets_atime = true, .atime = time, .sets_mtime = true, .mtime = time};
}

}  // namespace

struct Copier::Job {
  uint64_t node = 0;
  UpperFiles::File file;  // With a node of its own, since another mount's copy may win.
  LowerPlace place;
  scratch::MakeRequestData request;
  Length length;
  Callback<uint64_t> done;
};

uint64_t Copier::node_for(uint64_t volume_inode) const {
  const auto original = originals_.find(volume_inode);
  return original == originals_.end() ? node_of(volume_inode) : original->second;
}

void Copier::note_copy(uint64_t lower_node, uint64_t volume_inode) {
  if (copies_.try_emplace(lower_node, volume_inode).second) {
    originals_[volume_inode] = lower_node;
  }
}

// The id keeps apart versions of different pools, in a volume that has been restored.
std::string Copier::name_in_volume(uint64_t node, const LowerPlace& place) const {
  if (place.parent != kRootInode) {
    return std::string(place.entry.name());
  }
  const auto version = lower_.versions().open(node);
  return version ? fmt::format("{}-{:.8}", label_of((*version)->index->version()),
                               (*version)->index->version().id.hex())
                 : "";
}

// Another mount has copied it, and has since moved or replaced that copy.
bool Copier::has_lost_copy(uint64_t node) const {
  const uint8_t marks = marks_.of(node);
  return (marks & kCopied) != 0 && marks != kCopied;
}

bool Copier::is_copy_of(uint64_t node, const InodeData& file) const {
  return file.device == marks_.lock_inode_of(node);
}

Result<void> Copier::add_writer(uint64_t node, uint64_t descriptor) {
  if (has_lost_copy(node)) {
    return Error(Errc::stale);
  }
  writers_.emplace(node, descriptor);
  return {};
}

void Copier::on_mark(uint64_t node, Mark mark, const Action& done) {
  const auto writer = writers_.lower_bound({node, 0});
  const bool may_change =
      (writer != writers_.end() && writer->first == node) || copying_.contains(node);
  if (mark != kCopied && has_lost_copy(node) && may_change) {
    hold_moving_copy(node, done);
  } else {
    done();
  }
}

// If this mount has been silent, another file may have the name by now.
void Copier::hold_moving_copy(uint64_t node, const Action& done) {
  auto& waiting = following_[node];
  waiting.push_back(done);
  if (waiting.size() > 1) {
    return;
  }
  const Callback<void> finish = [this, node](const Result<void>&) {
    const auto ended = following_.extract(node);
    for (const Action& each : ended.mapped()) {
      each();
    }
  };
  const auto hold = then(finish, [=, this](const InodeData& copy) {
    if (is_copy_of(node, copy)) {
      note_copy(node, copy.number);
      files_.hold({node, copies_.at(node)}, finish);
    } else {
      finish({});
    }
  });
  find_place(lower_.versions(), node, then(finish, [=, this](const LowerPlace& place) {
               find_by_path(place.parent, then(finish, [=, this](uint64_t folder) {
                              files_.stat({.inode = folder, .name = name_in_volume(node, place)},
                                          hold);
                            }));
             }));
}

void Copier::find(uint64_t node, const Callback<uint64_t>& done) {
  if (is_upper(node)) {
    done(volume_inode_of(node));
    return;
  }
  if (const auto moving = following_.find(node); moving != following_.end()) {
    moving->second.emplace_back([=, this] { find(node, done); });
    return;
  }
  const uint8_t marks = marks_.of(node);
  const auto known = copies_.find(plain_node(node));
  if (known != copies_.end() && ((marks & kCopied) != 0 || originals_.contains(known->second))) {
    done(known->second);
  } else if ((marks & kCopied) == 0) {
    done(0);
  } else if (marks != kCopied) {
    done(has_predecessor_ ? Error(Errc::stale)
                          : Result<uint64_t>(0));  // Whoever has it open keeps the original.
  } else {
    find_by_path(node, done);
  }
}

void Copier::find_by_path(uint64_t node, const Callback<uint64_t>& done) {
  if (const auto known = copies_.find(plain_node(node));
      node == kRootInode || known != copies_.end()) {
    done(node == kRootInode ? scratch::kRoot : known->second);
    return;
  }
  find_place(lower_.versions(), node, then(done, [=, this](const LowerPlace& place) {
               find_by_path(place.parent, then(done, [=, this](uint64_t folder) {
                              if (folder == 0) {
                                done(0);
                                return;
                              }
                              files_.stat({.inode = folder, .name = name_in_volume(node, place)},
                                          or_absent(then(done, [=, this](const InodeData& copy) {
                                            if (S_ISDIR(copy.mode)) {
                                              copies_[plain_node(node)] = copy.number;
                                            } else if (copy.number != 0) {
                                              note_copy(node, copy.number);
                                            }
                                            done(copy.number);
                                          })));
                            }));
             }));
}

// The copy has no ACL, so it gets a mode that lets in nobody whom the ACL shuts out.
void Copier::describe_copy(uint64_t node, const LowerPlace& place, uint64_t folder,
                           const Callback<scratch::MakeRequestData>& done) {
  lower_.tree().attributes(
      node, then(done, [=, this](const Found& found) {
        const struct stat& shown = found.attributes;
        const auto acl = access_acl_of(place.entry.xattrs(), shown.st_mode);
        done(scratch::MakeRequestData{
            .parent = folder,
            .name = name_in_volume(node, place),
            .mode = acl ? acl->safe_mode(shown.st_mode) : shown.st_mode,
            .uid = shown.st_uid,
            .gid = shown.st_gid,
            .device = S_ISREG(shown.st_mode) ? marks_.lock_inode_of(node) : 0,
            .target = is_link(place.entry.entry()) ? std::string(place.entry.link_target()) : ""});
      }));
}

void Copier::find_lock_inode(uint64_t node, const Callback<uint64_t>& done) {
  if (!is_upper(node)) {
    done(marks_.lock_inode_of(node));
    return;
  }
  files_.stat({.inode = volume_inode_of(node)}, then(done, [done](const InodeData& file) {
                done((file.device & scratch::kLockOnlyBit) != 0 ? file.device : file.number);
              }));
}

void Copier::make_folders(uint64_t node, const Callback<uint64_t>& done) {
  if (const auto known = copies_.find(plain_node(node));
      node == kRootInode || known != copies_.end()) {
    done(node == kRootInode ? scratch::kRoot : known->second);
    return;
  }
  const auto note = then(
      done, [=, this](const InodeData& made) { done(copies_[plain_node(node)] = made.number); });
  find_place(lower_.versions(), node, then(done, [=, this](const LowerPlace& place) {
               make_folders(place.parent, then(done, [=, this](uint64_t folder) {
                              describe_copy(node, place, folder,
                                            then(done, [=, this](const auto& request) {
                                              make_folder(link_, request, note);
                                            }));
                            }));
             }));
}

void Copier::copy(uint64_t node, const Length& length, const Callback<uint64_t>& done) {
  if (node == kRootInode) {
    done(fail(Errc::read_only, "only datasets can be at the top"));
    return;
  }
  if (is_upper(node)) {
    done(volume_inode_of(node));
    return;
  }
  if (const auto begun = copying_.find(plain_node(node)); begun != copying_.end()) {
    begun->second.push_back(done);
    return;
  }
  find(node, then(done, [=, this](uint64_t known) {
         if (known != 0) {  // Other mounts may have yet to hear of its mark.
           marks_.add(node, kCopied, then(done, [done, known] { done(known); }));
           return;
         }
         if (has_lost_copy(node)) {
           done(Error(Errc::stale));
           return;
         }
         auto& waiting = copying_[plain_node(node)];
         waiting.push_back(done);
         if (waiting.size() > 1) {
           return;
         }
         make_copy(node, length, [this, node](const Result<uint64_t>& copy) {
           const auto ended = copying_.extract(plain_node(node));
           for (const Callback<uint64_t>& each : ended.mapped()) {
             each(copy);
           }
         });
       }));
}

void Copier::copy_for(const Caller& caller, uint64_t node, const Callback<uint64_t>& done,
                      uint64_t most_bytes) {
  const auto give = then(done, [caller, done](uint64_t inode) {
    done(caller.is_waiting() ? Result(inode) : Error(Errc::interrupted));
  });
  const auto is_wanted = [this, caller] {
    return caller.is_waiting() && !link_.hooks.is_barred(caller.thread);
  };
  copy(node, {most_bytes, is_wanted}, give);
}

void Copier::make_copy(uint64_t node, const Length& length, const Callback<uint64_t>& done) {
  const auto begin = [=, this](const LowerPlace& place, const scratch::MakeRequestData& request) {
    Job job{node, {}, place, request, length, done};
    job.length.bytes = std::min(length.bytes, place.entry.entry().size());
    if (S_ISLNK(request.mode)) {
      marks_.add(node, kCopied, then(done, [this, job] { make_link(job); }));
      return;
    }
    job.request.opens = job.request.is_unnamed = true;
    files_.create(job.request, getpid(), then(done, [this, job](const InodeData& made) {
                    Job begun = job;
                    begun.file = {node_of(made.number), made.number};
                    begun.done = [this, own = begun.file.node,
                                  done = job.done](const Result<uint64_t>& copy) {
                      files_.close(own);
                      done(copy);
                    };
                    fill(begun, 0);
                  }));
  };
  find_place(lower_.versions(), node, then(done, [=, this](const LowerPlace& place) {
               if (is_directory(place.entry.entry()) && (marks_.of(node) & kRemoved) != 0) {
                 done(Error(Errc::not_found));
                 return;
               }
               if (is_directory(place.entry.entry())) {
                 make_folders(node, then(done, [=, this](uint64_t folder) {
                                marks_.add(node, kCopied,
                                           then(done, [done, folder] { done(folder); }));
                              }));
                 return;
               }
               // A file that has lost its name is still open here, and its copy gets none.
               const bool has_name = (marks_.of(node) & kRemoved) == 0;
               make_folders(
                   has_name ? place.parent : kRootInode, then(done, [=, this](uint64_t folder) {
                     describe_copy(node, place, folder, then(done, std::bind_front(begin, place)));
                   }));
             }));
}

void Copier::make_link(const Job& job) {
  link_.call(scratch::kMake, job.request, [this, job](const Result<InodeData>& made) {
    if (!made && made.error().code == Errc::exists) {
      take_rival(job);
    } else if (!made) {
      job.done(made.error());
    } else {
      note_copy(job.node, made->number);
      link_.call(scratch::kSet, times_of(job.place.entry.entry(), made->number),
                 then(job.done, [job](const InodeData& link) { job.done(link.number); }));
    }
  });
}

void Copier::read_original(uint64_t node, uint64_t offset, uint64_t length,
                           const Callback<Buffer>& done) {
  lower_.reads().read(
      node, {offset, length, FileAccess::cached, true},
      then(done, [done](const std::vector<Buffer>& parts) { done(joined(parts)); }));
}

// Zeros are left as holes.
void Copier::fill(const Job& job, uint64_t offset) {
  if (offset >= job.length.bytes) {
    scratch::SetRequestData last = times_of(job.place.entry.entry(), job.file.inode);
    last.size = job.length.bytes;
    files_.sync(job.file, then(job.done, [=, this] {
                  files_.set(job.file, last, getpid(),
                             then(job.done, [=, this](const InodeData&) { publish(job); }));
                }));
    return;
  }
  const uint64_t length = std::min(kCopyStepBytes, job.length.bytes - offset);
  const Callback<void> go_on = then(job.done, [=, this] {
    link_.clients().loop().post([=, this] { fill(job, offset + length); });
  });
  read_original(job.node, offset, length, then(job.done, [=, this](const Buffer& bytes) {
                  if (std::ranges::all_of(bytes.bytes(), std::logical_not())) {
                    go_on({});
                  } else {
                    files_.write_behind(job.file, offset, bytes, go_on);
                  }
                }));
}

void Copier::publish(const Job& job) {
  marks_.add(
      job.node, kCopied, then(job.done, [=, this] {
        const uint64_t size = job.place.entry.entry().size();
        if (job.length.bytes < size && !job.length.is_wanted()) {
          Job whole = job;
          whole.length.bytes = size;
          fill(whole, job.length.bytes);
          return;
        }
        if ((marks_.of(job.node) & kRemoved) != 0) {
          hold_moving_copy(job.node, [=, this] { keep_unnamed(job); });
          return;
        }
        link_.call(
            scratch::kLink,
            {.inode = job.file.inode, .parent = job.request.parent, .name = job.request.name},
            [=, this](const Result<InodeData>& linked) {
              if (linked) {
                take(job, job.file.inode);
              } else if (linked.error().code == Errc::exists) {
                take_rival(job);
              } else {
                job.done(linked.error());
              }
            });
      }));
}

// Unless the file has lost its name because another mount has moved its own copy.
void Copier::keep_unnamed(const Job& job) {
  note_copy(job.node, job.file.inode);
  const uint64_t copy = copies_.at(job.node);
  if (copy == job.file.inode) {
    files_.keep({job.node, copy}, then(job.done, [=] { job.done(copy); }));
  } else {
    job.done(copy);
  }
}

void Copier::take(const Job& job, uint64_t copy) {
  note_copy(job.node, copy);
  const uint64_t known = copies_.at(job.node);
  if (S_ISREG(job.request.mode)) {
    files_.hold({job.node, known}, then(job.done, [=] { job.done(known); }));
  } else {
    job.done(known);
  }
}

// Another mount has copied it first, or has renamed another file to its name.
void Copier::take_rival(const Job& job) {
  files_.stat({.inode = job.request.parent, .name = job.request.name},
              then(job.done, [this, job](const InodeData& rival) {
                if (S_ISREG(job.request.mode) && !is_copy_of(job.node, rival)) {
                  keep_unnamed(job);
                } else {
                  take(job, rival.number);
                }
              }));
}

}  // namespace stokefs::overlay
