#include "fs/overlay/merged_tree.h"

namespace stokefs::overlay {
namespace {

// Every path through a changed directory needs its attributes, also that of an unchanged file.
constexpr Duration kDirectoryTime = 1s;
constexpr Duration kDirectoryPatience = 200ms;

Error no_such_name() {
  return Error(Errc::not_found);
}

}  // namespace

void MergedTree::resolve(uint64_t parent, const std::string& name, const Callback<Name>& done) {
  if (is_upper(parent)) {
    add_upper(parent, name, {}, done);
    return;
  }
  lower_.tree().lookup(parent, name, 0, then(done, [=, this](const Found& lower) {
                         const uint8_t marks = marks_.of(lower.attributes.st_ino);
                         if (lower.attributes.st_ino != 0 && marks == 0) {
                           done(Name{lower});
                         } else {
                           add_upper(parent, name, (marks & kRemoved) != 0 ? Found() : lower, done);
                         }
                       }));
}

void MergedTree::add_upper(uint64_t parent, const std::string& name, const Found& lower,
                           const Callback<Name>& done) {
  const auto look_in = then(done, [=, this](uint64_t folder) {
    if (folder == 0) {
      done(Name{lower});
      return;
    }
    files_.stat({.inode = folder, .name = name},
                or_absent(then(done, [=, this](const InodeData& upper) {
                  const uint64_t node = lower.attributes.st_ino;
                  if (upper.number != 0 && !S_ISDIR(upper.mode) && marks_.of(node) == kCopied) {
                    copier_.note_copy(node, upper.number);
                  }
                  done(Name{lower, upper});
                })));
  });
  if (lower.attributes.st_ino != 0) {
    copier_.find_by_path(parent, look_in);
  } else {
    copier_.find(parent, look_in);
  }
}

void MergedTree::lookup(uint64_t parent, const std::string& name, pid_t caller,
                        const Callback<Found>& done) {
  if (parent != kRootInode) {
    resolve(parent, name,
            then(done, [=, this](const Name& found) { show_entry(parent, found, done); }));
    return;
  }
  lower_.tree().lookup(parent, name, caller, then(done, [=, this](const Found& top) {
                         if (top.attributes.st_ino == 0) {
                           done(top);
                           return;
                         }
                         marks_.load(top.attributes.st_ino, then(done, [=, this] {
                                       kernel_.note_shown(top.attributes.st_ino);
                                       show_directory(top, done);
                                     }));
                       }));
}

// The kernel may not keep that a name is absent, so a new name needs no word to the other mounts.
void MergedTree::show_entry(uint64_t parent, const Name& name, const Callback<Found>& done) {
  if (name.is_lower_directory()) {
    show_directory(name.lower, done);
  } else if (name.upper.number != 0) {
    show_upper(parent, name.upper, done);
  } else if (name.lower_node() != 0 && marks_.of(name.lower_node()) == 0) {
    done(name.lower);
  } else {
    done(Found{.attributes = name.lower.attributes});
  }
}

// While the metadata service is away, it goes by what it knows, so that the dataset stays readable.
void MergedTree::show_directory(const Found& lower, const Callback<Found>& done) {
  const uint64_t node = lower.attributes.st_ino;
  if ((marks_.of(node) & kCopied) == 0) {
    done(lower);
    return;
  }
  copier_.find(
      node, then(done, [=, this](uint64_t folder) {
        const auto give = [=, this](const Result<InodeData>& copy) {
          if (copy) {
            directories_[folder] = *copy;
          }
          const auto known = directories_.find(folder);
          Found found = known == directories_.end() ? lower : found_of(node, known->second);
          found.attributes.st_nlink =
              1;  // Tells tools not to count its subdirectories by its links.
          found.name_lasts = lower.name_lasts;
          found.attributes_last = kDirectoryTime;
          done(found);
        };
        link_.call(
            scratch::kStat, {.inode = folder}, give,
            {.patience = directories_.contains(folder) ? kDirectoryPatience : link_.timeout()});
      }));
}

void MergedTree::attributes(uint64_t node, const Callback<Found>& done) {
  const auto of_file = [=, this](const Found& lower) {
    copier_.find(node, then(done, [=, this](uint64_t inode) {
                   if (inode == 0) {
                     done(Found{.attributes = lower.attributes});
                     return;
                   }
                   files_.stat({.inode = inode}, then(done, [=, this](const InodeData& upper) {
                                 files_.show(node, upper, 0, done);
                               }));
                 }));
  };
  if (is_upper(node)) {
    of_file({});
    return;
  }
  lower_.tree().attributes(node, then(done, [=, this](const Found& lower) {
                             if (marks_.of(node) == 0) {
                               done(lower);
                             } else if (S_ISDIR(lower.attributes.st_mode)) {
                               show_directory(lower, done);
                             } else {
                               of_file(lower);
                             }
                           }));
}

void MergedTree::read_link(uint64_t node, const Callback<std::string>& done) {
  files_.stat({.inode = volume_inode_of(node)},
              then(done, [done](const InodeData& link) { done(link.target); }));
}

void MergedTree::read(uint64_t node, uint64_t offset, uint64_t length, bool is_cached,
                      const Callback<std::vector<Buffer>>& done) {
  copier_.find(node, then(done, [=, this](uint64_t inode) {
                 if (inode == 0) {
                   lower_.reads().read(node, {offset, length, FileAccess::cached, false}, done);
                 } else {
                   files_.read({node, inode}, offset, length, is_cached, done);
                 }
               }));
}

// The kernel looks a changed file up at each open. Only a worker that has since died can have seen
// that.
void MergedTree::find_sibling(uint64_t node, const std::string& name, const Callback<Found>& done) {
  const auto show = then(done, [=, this](const Name& found) {
    if (found.upper.number != 0) {
      files_.show(copier_.node_for(found.upper.number), found.upper, 0, done);
    } else {
      done(found.lower);
    }
  });
  if (const uint64_t parent = files_.parent_of(node); parent != 0) {
    resolve(parent, name, show);
  } else if (is_upper(node)) {
    done(Error(Errc::stale));
  } else {
    find_place(lower_.versions(), node, then(done, [=, this](const LowerPlace& place) {
                 resolve(place.parent, name, show);
               }));
  }
}

void MergedTree::set(uint64_t node, const scratch::SetRequestData& change, const Caller& caller,
                     const Callback<Found>& done) {
  const auto show = then(done, [=, this](const InodeData& changed) {
    Found found = found_of(node, changed);
    if (S_ISDIR(changed.mode) && !is_upper(node)) {
      directories_[changed.number] = changed;
      found.attributes.st_nlink = 1;
    }
    done(found);
  });
  const auto apply = then(
      done, [=, this](uint64_t inode) { files_.set({node, inode}, change, caller.thread, show); });
  copier_.copy_for(caller, node, apply, change.size.value_or(UINT64_MAX));
}

void MergedTree::show_upper(uint64_t parent, const InodeData& inode, const Callback<Found>& done) {
  files_.show(copier_.node_for(inode.number), inode, parent, done);
}

void MergedTree::make(const scratch::MakeRequestData& request, pid_t thread,
                      const Callback<Found>& done) {
  copier_.copy(request.parent, then(done, [=, this](uint64_t folder) {
                 scratch::MakeRequestData wanted = request;
                 wanted.parent = folder;
                 const auto show = then(done, [=, this](const InodeData& made) {
                   show_upper(request.parent, made, done);
                 });
                 if (wanted.opens) {
                   files_.create(wanted, thread, show);
                 } else {
                   link_.call(scratch::kMake, wanted, show, {.changer = thread});
                 }
               }));
}

void MergedTree::link(const scratch::LinkRequestData& request, const Caller& caller,
                      const Callback<Found>& done) {
  const auto show =
      then(done, [=, this](const InodeData& linked) { show_upper(request.parent, linked, done); });
  copier_.copy(request.parent, then(done, [=, this](uint64_t folder) {
                 copier_.copy_for(caller, request.inode, then(done, [=, this](uint64_t inode) {
                                    link_.call(
                                        scratch::kLink,
                                        {.inode = inode, .parent = folder, .name = request.name},
                                        show, {.changer = caller.thread});
                                  }));
               }));
}

// The kernel has just looked it up, and forgets it as soon as nobody has it open. It would never
// forget one that another node has put there since.
void MergedTree::keep_if_open(const Name& name, const Callback<void>& done) {
  const uint64_t node = copier_.node_for(name.upper.number);
  if (S_ISREG(name.upper.mode) && (!is_upper(node) || files_.parent_of(node) != 0)) {
    files_.keep({node, name.upper.number}, done);
  } else {
    done({});
  }
}

void MergedTree::remove(uint64_t parent, const std::string& name, bool is_directory, pid_t thread,
                        const Callback<void>& done) {
  copier_.copy(parent, then(done, [=, this](uint64_t folder) {
                 resolve(parent, name, then(done, [=, this](const Name& found) {
                           const scratch::PlaceData place{.inode = folder, .name = name};
                           if (!found.exists()) {
                             done(no_such_name());
                           } else if (is_directory) {
                             remove_directory(found, place, thread, done);
                           } else {
                             keep_if_open(found, then(done, [=, this] {
                                            remove_file(found, place, thread, done);
                                          }));
                           }
                         }));
               }));
}

// The mark comes first, or the original would show once its copy is gone.
void MergedTree::remove_file(const Name& name, const scratch::PlaceData& place, pid_t thread,
                             const Callback<void>& done) {
  const Callback<void> in_volume = then(done, [=, this] {
    if (name.upper.number != 0) {
      link_.call(scratch::kUnlink, place, scratch::outcome_to(done), {.changer = thread});
    } else {
      link_.call(scratch::kSet,
                 {.inode = place.inode, .sets_mtime = true, .mtime = scratch::time_now()},
                 scratch::outcome_to(done));
    }
  });
  if (name.lower_node() == 0) {
    in_volume({});
  } else {
    marks_.add(name.lower_node(), kRemoved, in_volume, {.changer = thread});
  }
}

// The mark comes last, since only the volume knows whether the copy is empty.
void MergedTree::remove_directory(const Name& name, const scratch::PlaceData& place, pid_t thread,
                                  const Callback<void>& done) {
  const uint64_t node = name.lower_node();
  if (node == 0) {
    link_.call(scratch::kRemoveDirectory, place, scratch::outcome_to(done), {.changer = thread});
    return;
  }
  find_place(lower_.versions(), node, then(done, [=, this](const LowerPlace& lower) {
               const wire::Entry& entry = lower.entry.entry();
               const Inode first{.slot = Inode::from(node).slot, .position = first_child(entry)};
               if (!marks_.are_all_removed(first.number(), child_count(entry))) {
                 done(Error(Errc::not_empty));
                 return;
               }
               link_.call(scratch::kRemoveDirectory, place,
                          [=, this](const auto& removed) {
                            if (removed || removed.error().code == Errc::not_found) {
                              marks_.add(node, kRemoved, done);
                            } else {
                              done(removed.error());
                            }
                          },
                          {.changer = thread});
             }));
}

void MergedTree::rename(const scratch::RenameRequestData& request, const Caller& caller,
                        const Callback<void>& done) {
  if (request.parent == kRootInode || request.new_parent == kRootInode) {
    copier_.copy(kRootInode, scratch::outcome_to(done));
    return;
  }
  resolve(request.parent, request.name, then(done, [=, this](const Name& source) {
            resolve(
                request.new_parent, request.new_name, then(done, [=, this](const Name& target) {
                  if (!source.exists()) {
                    done(no_such_name());
                  } else if (source.is_lower_directory()) {
                    done(fail(Errc::cross_device, "a directory of the dataset has to be copied"));
                  } else if (target.exists() && request.replacing == scratch::Replacing::refused) {
                    done(Error(Errc::exists));
                  } else {
                    copy_and_move(request, source, target, caller, done);
                  }
                }));
          }));
}

// The copy comes before any other mark, since the caller may be killed meanwhile.
void MergedTree::copy_and_move(const scratch::RenameRequestData& request, const Name& source,
                               const Name& target, const Caller& caller,
                               const Callback<void>& done) {
  if (source.lower_node() == 0 || source.upper.number != 0) {
    move(request, source, target, caller.thread, done);
    return;
  }
  const auto move_over = then(done, [=, this](const Name& target_by_now) {
    move(request, source, target_by_now, caller.thread, done);
  });
  copier_.copy_for(caller, source.lower_node(), then(done, [=, this](uint64_t) {
                     resolve(request.new_parent, request.new_name, move_over);
                   }));
}

// Afterwards the name stands for an upper file alone.
void MergedTree::detach(const Name& source, const Callback<void>& done) {
  if (source.lower_node() == 0) {
    done({});
  } else {
    marks_.add(source.lower_node(), kRemoved, done);
  }
}

void MergedTree::make_way(const Name& target, const scratch::PlaceData& place, pid_t thread,
                          const Callback<void>& done) {
  if (target.is_lower_directory()) {
    remove_directory(target, place, thread, done);
  } else if (target.lower_node() != 0) {
    keep_if_open(target,
                 then(done, [=, this] { marks_.add(target.lower_node(), kCovered, done); }));
  } else {
    keep_if_open(target, done);
  }
}

// Only the volume's own rename changes what the names show, so a crash leaves both or neither
// moved.
void MergedTree::move(const scratch::RenameRequestData& request, const Name& source,
                      const Name& target, pid_t thread, const Callback<void>& done) {
  const auto finish = then(done, [=, this](const scratch::Nothing&) {
    if (source.lower_node() != 0) {  // The kernel would believe its new name for ever.
      kernel_.forget_name(request.new_parent, request.new_name);
    }
    if (target.lower_node() != 0) {
      marks_.add(target.lower_node(), kRemoved, done);
    } else {
      done({});
    }
  });
  copier_.copy(request.parent, then(done, [=, this](uint64_t from) {
                 copier_.copy(request.new_parent, then(done, [=, this](uint64_t to) {
                                scratch::RenameRequestData in_volume = request;
                                in_volume.parent = from;
                                in_volume.new_parent = to;
                                make_way(target, {.inode = to, .name = request.new_name}, thread,
                                         then(done, [=, this] {
                                           detach(source, then(done, [=, this] {
                                                    link_.call(scratch::kRename, in_volume, finish,
                                                               {.changer = thread});
                                                  }));
                                         }));
                              }));
               }));
}

}  // namespace stokefs::overlay
