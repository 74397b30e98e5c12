#include "fs/overlay/adapter.h"

#include <fcntl.h>
#include <fuse_lowlevel.h>
#include <linux/fuse.h>

#include <cstdio>

#include "fs/dataset/replies.h"
#include "fs/volume/attributes.h"

namespace stokefs::overlay {

struct Adapter::Operations {
  static Adapter& of(fuse_req_t request) { return static_cast<Adapter&>(of_request(request)); }
  static const fuse_lowlevel_ops& lower() { return stokefs::Adapter::operations(); }

  static pid_t caller(fuse_req_t request) { return fuse_req_ctx(request)->pid; }

  static Caller caller_of(const SharedCall& call) {
    return {caller(call->request), [call] { return call->request != nullptr; }};
  }

  template <class Start>
  static void acknowledge(fuse_req_t request, const Start& start) {
    of(request).handle<void>(request, start,
                             [](fuse_req_t to, const auto&) { fuse_reply_err(to, 0); });
  }

  // change(file, done) gets the node's copy. Until then, a dying caller need not wait.
  template <class Change>
  static auto on_copy(Adapter& self, fuse_ino_t node, uint64_t handle, const Change& change) {
    return [&self, node, handle, change](const Callback<void>& done, const SharedCall& call) {
      const bool stores_data = std::exchange(call->stores_data, false);
      const auto apply = then(done, [=](uint64_t inode) {
        call->stores_data = stores_data;
        change({node, inode}, done);
      });
      self.lmdb_.before_change(node, handle, then(done, [&self, node, apply, by = caller_of(call)] {
                                 self.copier_.copy_for(by, node, apply);
                               }));
    };
  }

  static void lookup(fuse_req_t request, fuse_ino_t parent, const char* name) {
    if (std::string_view(name).size() > kMaxNameBytes) {
      fuse_reply_err(request, ENAMETOOLONG);
      return;
    }
    Adapter& self = of(request);
    self.handle<Found>(
        request, [&](const auto& done) { self.tree_.lookup(parent, name, caller(request), done); },
        reply_with_entry);
  }

  static void forget(fuse_req_t request, fuse_ino_t node, uint64_t lookups) {
    of(request).files_.forget(node, lookups);
    fuse_reply_none(request);
  }

  static void getattr(fuse_req_t request, fuse_ino_t node, fuse_file_info* /*file*/) {
    Adapter& self = of(request);
    self.handle<Found>(
        request, [&](const auto& done) { self.tree_.attributes(node, done); },
        reply_with_attributes);
  }

  // The kernel gives no handle for truncate() or O_TRUNC, so these get one for as long as they
  // take.
  static void resize(Adapter& self, fuse_ino_t node, const scratch::SetRequestData& change,
                     const Caller& by, const fuse_file_info* file, const Callback<Found>& done) {
    const uint64_t handle = file != nullptr ? file->fh : self.new_handle();
    const Callback<Found> finish = [&self, handle, is_own = file == nullptr,
                                    done](const Result<Found>& found) {
      if (is_own) {
        self.lmdb_.release(handle);
      }
      done(found);
    };
    self.lmdb_.before_change(node, handle, then(finish, [&self, node, change, by, finish] {
                               self.tree_.set(node, change, by, finish);
                             }));
  }

  static void setattr(fuse_req_t request, fuse_ino_t node, struct stat* given, int flags,
                      fuse_file_info* file) {
    Adapter& self = of(request);
    const scratch::SetRequestData change = scratch::change_of(node, *given, flags);
    self.handle<Found>(
        request,
        [&](const Callback<Found>& done, const SharedCall& call) {
          if (change.size) {
            resize(self, node, change, caller_of(call), file, done);
          } else {
            self.tree_.set(node, change, caller_of(call), done);
          }
        },
        reply_with_attributes);
  }

  static void readlink(fuse_req_t request, fuse_ino_t node) {
    if (!is_upper(node)) {
      lower().readlink(request, node);
      return;
    }
    Adapter& self = of(request);
    self.handle<std::string>(
        request, [&](const auto& done) { self.tree_.read_link(node, done); },
        [](fuse_req_t to, const auto& target) { fuse_reply_readlink(to, target->c_str()); });
  }

  static void make(fuse_req_t request, const scratch::MakeRequestData& wanted) {
    Adapter& self = of(request);
    self.handle<Found>(
        request, [&](const auto& done) { self.tree_.make(wanted, caller(request), done); },
        reply_with_entry);
  }

  static void mknod(fuse_req_t request, fuse_ino_t parent, const char* name, mode_t mode,
                    dev_t device) {
    scratch::MakeRequestData wanted = scratch::making(request, parent, name, mode);
    wanted.device = device;
    make(request, wanted);
  }

  static void mkdir(fuse_req_t request, fuse_ino_t parent, const char* name, mode_t mode) {
    make(request, scratch::making(request, parent, name, S_IFDIR | mode));
  }

  static void symlink(fuse_req_t request, const char* target, fuse_ino_t parent, const char* name) {
    scratch::MakeRequestData wanted = scratch::making(request, parent, name, S_IFLNK | ACCESSPERMS);
    wanted.target = target;
    make(request, wanted);
  }

  static void create(fuse_req_t request, fuse_ino_t parent, const char* name, mode_t mode,
                     fuse_file_info* file) {
    Adapter& self = of(request);
    const auto wanted = scratch::creating(request, parent, name, mode, file->flags);
    self.handle<Found>(
        request, [&](const auto& done) { self.tree_.make(wanted, caller(request), done); },
        [&self, may_map = self.may_map(file->flags),
         opened = self.open_file(file->flags, FileAccess::cached, caller(request))](
            fuse_req_t to, const Result<Found>& found) {
          if (may_map) {
            self.mappings_.add(found->attributes.st_ino, opened.fh);
          }
          const fuse_entry_param entry = entry_of(*found);
          fuse_reply_create(to, &entry, &opened);
        });
  }

  static void link(fuse_req_t request, fuse_ino_t node, fuse_ino_t parent, const char* name) {
    Adapter& self = of(request);
    self.handle<Found>(
        request,
        [&](const Callback<Found>& done, const SharedCall& call) {
          self.tree_.link({.inode = node, .parent = parent, .name = name}, caller_of(call), done);
        },
        reply_with_entry);
  }

  template <bool IsDirectory>
  static void remove(fuse_req_t request, fuse_ino_t parent, const char* name) {
    acknowledge(request, [&](const auto& done) {
      of(request).tree_.remove(parent, name, IsDirectory, caller(request), done);
    });
  }

  static void rename(fuse_req_t request, fuse_ino_t parent, const char* name, fuse_ino_t new_parent,
                     const char* new_name, unsigned flags) {
    if (flags != 0 && flags != RENAME_NOREPLACE) {
      fuse_reply_err(request, EINVAL);
      return;
    }
    const scratch::RenameRequestData move{
        .parent = parent,
        .name = name,
        .new_parent = new_parent,
        .new_name = new_name,
        .replacing = flags == 0 ? scratch::Replacing::allowed : scratch::Replacing::refused};
    acknowledge(request, [&](const Callback<void>& done, const SharedCall& call) {
      of(request).tree_.rename(move, caller_of(call), done);
    });
  }

  // The kernel asks only until the dataset's adapter tells it not to.
  static void open(fuse_req_t request, fuse_ino_t node, fuse_file_info* file) {
    if (of(request).is_unchanged(node) && (file->flags & O_ACCMODE) == O_RDONLY) {
      lower().open(request, node, file);
    } else {
      const fuse_file_info opened =
          of(request).open_file(file->flags, FileAccess::cached, caller(request));
      fuse_reply_open(request, &opened);
    }
  }

  static void read(fuse_req_t request, fuse_ino_t node, size_t size, off_t offset,
                   fuse_file_info* file) {
    if (of(request).is_unchanged(node)) {
      of(request).layers_.pushes.note_read(node);
      lower().read(request, node, size, offset, file);
      return;
    }
    Adapter& self = of(request);
    if (self.layers_.upper.has_lost_lock(file->fh)) {
      fuse_reply_err(request, EIO);
      return;
    }
    self.handle_read(request, false, [&](const Callback<std::vector<Buffer>>& done) {
      self.tree_.read(node, offset, size, !is_direct_read(*file), done);
    });
  }

  static void write(fuse_req_t request, fuse_ino_t node, const char* data, size_t size,
                    off_t offset, fuse_file_info* file) {
    Adapter& self = of(request);
    const bool is_from_mapping = file->writepage != 0;
    const bool appends = (file->flags & O_APPEND) != 0 && !is_from_mapping;
    const UpperFiles::Write write{
        .offset = static_cast<uint64_t>(offset),
        .bytes = Buffer::copy_of(bytes_of({data, size})),
        .appends = appends,
        .is_from_mapping = self.shares_locks_ && is_from_mapping,
        .passes_cache = self.shares_locks_ && (file->fh & kDirectBit) != 0 && !is_from_mapping,
        .thread = is_from_mapping ? mapper_of(file->fh) : caller(request)};
    const auto change = [&self, write](const UpperFiles::File& copy, const Callback<void>& done) {
      self.files_.write(copy, write, done);
    };
    if (!is_upper(node)) {
      self.layers_.pushes.note_change(node);
    }
    const auto store = [&](const Callback<void>& done, const SharedCall& call) {
      const auto finish = [&self, node, is_from_mapping, done](const Result<void>& stored) {
        if (!stored && is_from_mapping) {
          self.outdate_pages(node);
        }
        done(stored);
      };
      on_copy(self, node, file->fh, change)(finish, call);
    };
    self.handle<void>(request, store,
                      [size](fuse_req_t to, const auto&) { fuse_reply_write(to, size); });
  }

  static void fallocate(fuse_req_t request, fuse_ino_t node, int mode, off_t offset, off_t length,
                        fuse_file_info* file) {
    Adapter& self = of(request);
    const auto change = [&self, punch = scratch::punch_of(node, mode, offset, length),
                         thread = caller(request)](const UpperFiles::File& copy,
                                                   const Callback<void>& done) {
      self.files_.punch(copy, punch, thread, done);
    };
    acknowledge(request, on_copy(self, node, file->fh, change));
  }

  // Only an empty file's creation can be left to store.
  static void fsync(fuse_req_t request, fuse_ino_t /*node*/, int /*only_data*/,
                    fuse_file_info* /*file*/) {
    acknowledge(request, [&](const auto& done) { of(request).layers_.upper.sync_names(done); });
  }

  static void opendir(fuse_req_t request, fuse_ino_t node, fuse_file_info* file) {
    file->fh = of(request).listings_.open();
    file->cache_readdir = file->keep_cache = of(request).is_unchanged(node) ? 1 : 0;
    fuse_reply_open(request, file);
  }

  static void releasedir(fuse_req_t request, fuse_ino_t /*node*/, fuse_file_info* file) {
    of(request).listings_.release(file->fh);
    fuse_reply_err(request, 0);
  }

  template <bool WithAttributes>
  static void readdir(fuse_req_t request, fuse_ino_t node, size_t size, off_t offset,
                      fuse_file_info* file) {
    Adapter& self = of(request);
    const ListingPage page(size, WithAttributes);
    self.handle<void>(
        request, [&](const auto& done) { self.listings_.list(file->fh, node, offset, page, done); },
        [page](fuse_req_t to, const Result<void>&) { page.send(to); });
  }

  static void getxattr(fuse_req_t request, fuse_ino_t node, const char* name, size_t room) {
    if (is_upper(node)) {
      fuse_reply_err(request, ENODATA);
    } else {
      lower().getxattr(request, node, name, room);
    }
  }

  static void listxattr(fuse_req_t request, fuse_ino_t node, size_t room) {
    if (is_upper(node)) {
      reply_with_xattr(request, "", room);
    } else {
      lower().listxattr(request, node, room);
    }
  }

  // Another program must not read a changed file's original from the stores.
  static void ioctl(fuse_req_t request, fuse_ino_t node, unsigned command, void* argument,
                    fuse_file_info* file, unsigned flags, const void* input, size_t input_size,
                    size_t output_size) {
    if (is_upper(node) || command == intercept::kLocateIoctl) {
      fuse_reply_err(request, ENOTTY);
    } else {
      lower().ioctl(request, node, command, argument, file, flags, input, input_size, output_size);
    }
  }
};

Adapter::Adapter(const Layers& layers, Session& session, const SharedState& shared,
                 bool shares_locks, Stats stats)
    : stokefs::Adapter(layers.link.clients().loops(), layers.lower, std::move(stats)),
      layers_(layers),
      shared_(shared),
      shares_locks_(shares_locks),
      kernel_(layers.link.clients().loop(), session, layers.pushes, layers.lower.versions(),
              shared),
      marks_(layers.link, shared, std::bind_front(&Adapter::on_mark, this),
             std::bind_front(&Invalidator::on_announcing, &kernel_)),
      mappings_(layers.upper),
      files_(layers.link, layers.upper, mappings_, kernel_, layers.predecessor),
      copier_(layers.lower, layers.link, marks_, files_, shared.worker_restarts > 0),
      tree_(layers.lower, layers.link, marks_, files_, copier_, kernel_),
      listings_(layers.lower, layers.link, marks_, copier_),
      lmdb_(layers.upper, tree_, copier_),
      locks_(layers.upper, shared, tree_, copier_, lmdb_, mappings_,
             std::bind_front(&Adapter::find_path, this, std::nullopt)) {}

void Adapter::on_mark(uint64_t node, Mark mark, bool is_own, const Action& done) {
  copier_.on_mark(node, mark, [=, this] { kernel_.on_mark(node, mark, is_own, done); });
}

// It cannot wait for the kernel, whose callers hold locks until their requests are answered.
void Adapter::load_marks(const Callback<void>& done, uint32_t from_slot) {
  const bool is_done = from_slot > shared_.slot_count;
  kernel_.on_announcing(!is_done);
  if (is_done) {
    done({});
    return;
  }
  marks_.load(Inode{.slot = from_slot}.number(),
              then(done, [=, this] { load_marks(done, from_slot + 1); }));
}

bool Adapter::may_repeat(Bytes request) const {
  constexpr std::array kChanges{FUSE_SETATTR, FUSE_MKNOD,   FUSE_MKDIR,  FUSE_SYMLINK,
                                FUSE_CREATE,  FUSE_LINK,    FUSE_UNLINK, FUSE_RMDIR,
                                FUSE_RENAME,  FUSE_RENAME2, FUSE_WRITE,  FUSE_FALLOCATE};
  return std::ranges::count(kChanges, load<fuse_in_header>(request).opcode) == 0;
}

// The kernel keeps a mapping's pages although their write has failed.
void Adapter::outdate_pages(uint64_t node) {
  files_.note_refused_write(node);
  if (is_unchanged(node)) {
    kernel_.drop_pages(node, false, [](const Result<bool>&) {});
  }
}

void Adapter::path_of(uint64_t inode, Callback<std::string> done) {
  find_path(kCommandPatience, inode, std::move(done));
}

void Adapter::find_path(std::optional<Duration> patience, uint64_t inode,
                        Callback<std::string> done) {
  if (!is_upper(inode)) {
    stokefs::Adapter::path_of(inode, std::move(done));
    return;
  }
  layers_.link.call(scratch::kGetPath, {.inode = volume_inode_of(inode)},
                    then(done, [done](const scratch::TextData& path) { done(path.text); }),
                    {.patience = patience});
}

const fuse_lowlevel_ops& Adapter::operations(bool shares_locks) {
  static const fuse_lowlevel_ops table = [] {
    fuse_lowlevel_ops all = Operations::lower();
    all.lookup = Operations::lookup;
    all.forget = Operations::forget;
    all.getattr = Operations::getattr;
    all.setattr = Operations::setattr;
    all.readlink = Operations::readlink;
    all.mknod = Operations::mknod;
    all.mkdir = Operations::mkdir;
    all.symlink = Operations::symlink;
    all.create = Operations::create;
    all.link = Operations::link;
    all.unlink = Operations::remove<false>;
    all.rmdir = Operations::remove<true>;
    all.rename = Operations::rename;
    all.open = Operations::open;
    all.read = Operations::read;
    all.write = Operations::write;
    all.fallocate = Operations::fallocate;
    all.fsync = all.fsyncdir = Operations::fsync;
    all.opendir = Operations::opendir;
    all.releasedir = Operations::releasedir;
    all.readdir = Operations::readdir<false>;
    all.readdirplus = Operations::readdir<true>;
    all.getxattr = Operations::getxattr;
    all.listxattr = Operations::listxattr;
    all.ioctl = Operations::ioctl;
    return all;
  }();
  static const fuse_lowlevel_ops with_handles = [] {
    fuse_lowlevel_ops all = table;
    add_handle_operations(all);
    return all;
  }();
  return shares_locks ? with_handles : table;
}

}  // namespace stokefs::overlay
