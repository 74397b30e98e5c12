#include "fs/fuse/session.h"

#include <fcntl.h>
#include <fuse_lowlevel.h>
#include <linux/fuse.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>

#include "client/mount_table.h"
#include "core/log.h"
#include "core/program.h"
#include "core/text.h"

namespace stokefs {
namespace {

// Newer than the oldest headers that we build with.
constexpr int kNotifyResend = 7;
constexpr uint32_t kTmpfileOpcode = 51;
constexpr uint64_t kResentBit = 1ULL << 63U;
constexpr uint32_t kInitExtFlag = 1U << 30U;
constexpr uint32_t kDirectIoAllowMmapFlag2 = 1U << 4U;

void log_from_libfuse(fuse_log_level /*level*/, const char* format, va_list arguments) {
  std::array<char, 512> line{};
  std::ignore = std::vsnprintf(line.data(), line.size(), format, arguments);
  const std::string_view text = line.data();
  log::warning("{}", text.substr(0, text.find_last_not_of('\n') + 1));
}

bool ask_to_resend(int device) {
  const fuse_out_header notice{.len = sizeof(notice), .error = kNotifyResend, .unique = 0};
  return write(device, &notice, sizeof(notice)) >= 0 || errno != EINVAL;
}

// Not through libfuse, which complains of data that cannot be read.
bool notify_store(int device, uint64_t inode, uint64_t offset, iovec data) {
  struct Notice {
    fuse_out_header header;
    fuse_notify_store_out range;
  };
  const auto size = static_cast<uint32_t>(data.iov_len);
  Notice notice{.header = {.len = uint32_t{sizeof(Notice)} + size, .error = FUSE_NOTIFY_STORE},
                .range = {.nodeid = inode, .offset = offset, .size = size}};
  const std::array parts{iovec{&notice, sizeof(notice)}, data};
  return writev(device, parts.data(), parts.size()) >= 0;
}

Result<void> check_others_allowed() {
  const auto settings = read_small_file("/etc/fuse.conf");
  if (geteuid() == 0 || !settings || std::ranges::any_of(split(*settings, '\n'), [](auto line) {
        const auto words = split(line.substr(0, line.find('#')), ' ');
        return !words.empty() && words.front().find("user_allow_other") != std::string::npos;
      })) {
    return {};
  }
  return fail(Errc::denied,
              "--allow-other is for root alone on this machine.\n"
              "Have root add the line user_allow_other to /etc/fuse.conf.");
}

}  // namespace

Result<void> check_fuse() {
  const Fd device(open("/dev/fuse", O_RDWR | O_CLOEXEC));
  if (const int cause = errno; !device) {
    return os_error(cause, "cannot open /dev/fuse")
        .with_remedy(cause == EACCES
                         ? "Have root run: chmod 666 /dev/fuse. Or copy data out with: stokefs get"
                         : "Load the module (modprobe fuse), or start the container with --device "
                           "/dev/fuse. Or copy data out with: stokefs get");
  }
  if (geteuid() != 0 && !is_on_path(kUnmountProgram)) {
    return fail(Errc::not_found,
                "mounting without root needs {}, which is not on the PATH.\n"
                "Install the package fuse3.",
                kUnmountProgram);
  }
  return {};
}

Result<std::unique_ptr<Session>> Session::mount(const Path& point, const Key& key, const Kind& kind,
                                                bool allow_other) {
  if (allow_other) {
    TRY(check_others_allowed());
  }
  fuse_set_log_func(log_from_libfuse);
  std::string program = "stokefs";
  std::string options =
      fmt::format("-o{},nosuid,nodev,default_permissions,subtype=stokefs,fsname={}{}",
                  kind.is_writable ? "rw,noatime" : "ro", mount_source(getpid(), key),
                  allow_other ? ",allow_other" : "");
  std::array words{program.data(), options.data()};
  fuse_args arguments = FUSE_ARGS_INIT(words.size(), words.data());

  auto journal = TRY(Journal::map());
  std::unique_ptr<Session> session(new Session(point, std::move(journal)));
  session->session_ = fuse_session_new(&arguments, &kind.operations, sizeof(fuse_lowlevel_ops),
                                       static_cast<void*>(&session->responder_));
  fuse_opt_free_args(&arguments);
  if (session->session_ == nullptr || fuse_session_mount(session->session_, point.c_str()) != 0) {
    return fail(Errc::denied,
                "the system refused the mount, for the reason above.\n"
                "You must be able to write to the mount point, and a container needs --cap-add "
                "SYS_ADMIN.");
  }
  TRY(session->answer_init());
  if (const auto mounted = find_mount(point)) {
    session->device_ = makedev(0, mounted->connection);
  }
  std::ranges::fill(session->journal_->inbox().first(kPageBytes), 0);  // INIT is not for workers.
  session->kernel_resends_ = ask_to_resend(session->descriptor());
  fcntl(session->descriptor(), F_SETFL, O_NONBLOCK);
  return session;
}

// libfuse 3.14 cannot ask for mappings of direct files. So it writes its answer into a pipe, and
// the flag is added on the way.
Result<void> Session::answer_init() {
  Error failure = fail(Errc::io, "the kernel did not begin the FUSE session");
  const MutableBytes inbox = journal_->inbox();
  const ssize_t length = read(descriptor(), inbox.data(), inbox.size());
  const Fd device(fcntl(descriptor(), F_DUPFD_CLOEXEC, 0));
  const Pipe pipe = TRY(Pipe::open());
  if (length < static_cast<ssize_t>(sizeof(fuse_in_header)) || !device) {
    return failure;
  }
  const auto offer = load<fuse_init_in>(inbox.subspan(sizeof(fuse_in_header)));
  maps_direct_files_ =
      (offer.flags & kInitExtFlag) != 0 && (offer.flags2 & kDirectIoAllowMmapFlag2) != 0;

  dup3(pipe.writing.get(), descriptor(), O_CLOEXEC);
  process({inbox.first(length), nullptr}, false);
  dup3(device.get(), descriptor(), O_CLOEXEC);

  struct {
    fuse_out_header header;
    fuse_init_out settings;
  } answer{};
  const ssize_t answered = read(pipe.reading.get(), &answer, sizeof(answer));
  if (maps_direct_files_) {
    answer.settings.flags |= kInitExtFlag;
    answer.settings.flags2 |= kDirectIoAllowMmapFlag2;
  }
  if (answered <= 0 || write(descriptor(), &answer, answered) != answered) {
    return failure;
  }
  return {};
}

Session::~Session() {
  if (session_ != nullptr) {
    // Closed first, so that nothing that unmounting does can wait for us.
    fuse_session_destroy(session_);
    if (const auto mounted = find_mount(point_);
        !stays_ && mounted && mounted->daemon == getpid()) {
      if (const auto detached = detach(point_); !detached) {
        log::error("{}", detached.error().message);
      }
    }
  }
}

int Session::descriptor() const {
  return fuse_session_fd(session_);
}

void Session::take_over(Responder& responder) {
  responder_ = &responder;
  // If the kernel had to fault this page in for a worker that is being killed, the request would
  // fail.
  volatile uint8_t& first = journal_->inbox().front();
  const uint8_t same = first;
  first = same;
  if (!kernel_resends_) {
    for (Journal::Entry& entry : journal_->take_over()) {
      process(std::move(entry), true);
    }
  }
}

void Session::process(Journal::Entry entry, bool is_repeated) {
  const auto header = load<fuse_in_header>(entry.request);
  is_repeated |= (header.unique & kResentBit) != 0;
  if (header.len > entry.request.size() ||
      (is_repeated && !responder_->may_repeat(entry.request))) {
    const fuse_out_header refusal{.len = sizeof(refusal), .error = -EIO, .unique = header.unique};
    std::ignore = write(descriptor(), &refusal, sizeof(refusal));
    return;
  }
  const fuse_buf request{.size = entry.request.size(),
                         .mem = const_cast<uint8_t*>(entry.request.data())};
  if (responder_ == nullptr) {
    fuse_session_process_buf(session_, &request);
    return;
  }
  responder_->hold_until_answered(std::move(entry.hold));
  responder_->on_received(descriptor(), entry.request);
  fuse_session_process_buf(session_, &request);
  responder_->on_dispatched();
}

Session::Served Session::serve_one() {
  const MutableBytes inbox = journal_->inbox();
  const ssize_t length = read(descriptor(), inbox.data(), inbox.size());
  if (length < 0 && (errno == EAGAIN || errno == EINTR || errno == ENOENT)) {
    return Served::none;
  }
  if (length < static_cast<ssize_t>(sizeof(fuse_in_header))) {
    return Served::unmounted;
  }
  if (const auto header = load<fuse_in_header>(inbox);
      header.opcode == FUSE_NOTIFY_REPLY && responder_ != nullptr) {
    responder_->on_cached(header.nodeid,
                          load<fuse_notify_retrieve_in>(inbox.subspan(sizeof(header))).size > 0);
    return Served::notice;
  }
  // libfuse 3.14 does not know it. It is a creation in all but its number, and its flags tell.
  if (load<fuse_in_header>(inbox).opcode == kTmpfileOpcode) {
    copy_bytes(memory_of(uint32_t{FUSE_CREATE}), inbox.subspan(offsetof(fuse_in_header, opcode)));
  }
  process({inbox.first(length), kernel_resends_ ? nullptr : journal_->record(length)}, false);
  return Served::one;
}

void Session::resend() const {
  ask_to_resend(descriptor());
}

// Not through libfuse, which would expect each answer in the process that asked.
bool Session::ask_if_cached(uint64_t inode) {
  struct Question {
    fuse_out_header header{.len = sizeof(Question), .error = FUSE_NOTIFY_RETRIEVE};
    fuse_notify_retrieve_out range;
  };
  const Question question{.range = {.notify_unique = 1, .nodeid = inode, .size = 1}};
  return write(descriptor(), &question, sizeof(question)) >= 0;
}

bool Session::store(uint64_t inode, Bytes content) {
  return notify_store(descriptor(), inode, 0,
                      {const_cast<uint8_t*>(content.data()), content.size()});
}

void Session::forget_top_entry(const std::string& name) {
  forget_name(FUSE_ROOT_ID, name);
}

void Session::forget_name(uint64_t parent, const std::string& name) {
  fuse_lowlevel_notify_inval_entry(session_, parent, name.c_str(), name.size());
}

void Session::forget_attributes(uint64_t inode) {
  fuse_lowlevel_notify_inval_inode(session_, inode, -1, 0);
}

void Session::drop_pages(uint64_t inode, uint64_t offset, uint64_t length) {
  fuse_lowlevel_notify_inval_inode(session_, inode, offset, length);
}

// The kernel takes a size unasked only with data, and does so before it reads that. It finds none
// to read, so a page that a mapping has changed stays as it is.
void Session::raise_size(uint64_t inode, uint64_t size) {
  notify_store(descriptor(), inode, size - 1, {nullptr, 1});
}

void Session::forget_root_listing() {
  fuse_lowlevel_notify_inval_inode(session_, FUSE_ROOT_ID, 0, 0);
}

}  // namespace stokefs
