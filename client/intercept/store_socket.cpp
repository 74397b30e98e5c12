#include "client/intercept/store_socket.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/checksum.h"
#include "store/protocol/protocol.h"
#include "transport/common/codec.h"
#include "transport/common/handshake.h"

namespace stokefs::intercept {
namespace {

// The mount knows what to do about a slow store, so a reader turns to it soon.
constexpr timeval kPatience{.tv_sec = 1};

constexpr int kLowestDescriptor = 512;  // Programs count on getting the low ones.
constexpr size_t kBlocksAtOnce = 64;    // They are checked while the processor's cache has them.
constexpr MessageLimits kReplyLimits{.body_bytes = 64 * kKiB, .payload_bytes = 2 * kMaxBlobBytes};

uint64_t inode_of(int socket) {
  struct stat status{};
  return fstat(socket, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

Result<Fd> connect_to(const addrinfo& target) {
  const Fd low(socket(target.ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const long lowest = std::min<long>(kLowestDescriptor, sysconf(_SC_OPEN_MAX) / 2);
  Fd high(fcntl(low.get(), F_DUPFD_CLOEXEC, static_cast<int>(lowest)));
  const int on = 1;
  setsockopt(high.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    if (setsockopt(high.get(), SOL_SOCKET, option, &kPatience, sizeof(kPatience)) != 0) {
      return os_error(errno, "cannot make a socket");
    }
  }
  if (connect(high.get(), target.ai_addr, target.ai_addrlen) != 0) {
    return os_error(errno, "cannot connect");
  }
  return high;
}

Result<Fd> connect_to(const Address& address) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &first) !=
      0) {
    return fail(Errc::unavailable, "cannot find the store's host");
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  Result<Fd> socket = Error();
  for (const addrinfo* each = first; each != nullptr && !socket; each = each->ai_next) {
    socket = connect_to(*each);
  }
  return socket;
}

uint32_t block_count(const Extent& extent) {
  return static_cast<uint32_t>(
      divide_up((extent.offset % kBlockBytes) + extent.length, kBlockBytes));
}

}  // namespace

Result<std::unique_ptr<StoreSocket>> StoreSocket::connect(const Extent& extent,
                                                          const Credential& credential) {
  Fd socket = TRY(connect_to(TRY(Address::parse(extent.address.data()))));
  const uint64_t inode = inode_of(socket.get());
  std::unique_ptr<StoreSocket> made(new StoreSocket(std::move(socket), inode));
  TRY(made->greet(credential));
  return made;
}

StoreSocket::~StoreSocket() {
  if (!is_intact()) {
    std::ignore = socket_.release();
  }
}

bool StoreSocket::is_intact() const {
  return inode_of(socket_.get()) == inode_;
}

Result<void> StoreSocket::greet(const Credential& credential) {
  if (credential.encrypts) {
    tls_ = std::make_unique<Tls>(credential, Side::client);
  }
  ClientHandshake handshake(credential);
  for (std::optional next = handshake.hello(); next;) {
    TRY(send_message(*next));
    FrameHeader header;
    next = TRY(handshake.accept(TRY(receive_frame(header))));
  }
  return {};
}

Result<void> StoreSocket::request(const Extent& extent, bool is_ahead) {
  remaining_ = extent;
  has_reply_begun_ = has_block_ = false;
  const wire::ReadRequestData request{
      .store = extent.store,
      .ranges = {{.blob = extent.blob,
                  .first = static_cast<uint32_t>(extent.offset / kBlockBytes),
                  .count = block_count(extent)}},
      .is_ahead = is_ahead};
  return send_message(
      {.kind = store_rpc::kRead.kind, .call = ++last_call_, .body = encode(request)});
}

// A range that has failed has no payload, so the body has nothing more to say.
Result<void> StoreSocket::begin_reply() {
  FrameHeader header;
  TRY(receive_frame(header));
  owes_receipt_ = header.kind == kind::kLentReply;
  if ((header.kind != kind::kReply && !owes_receipt_) || header.call != last_call_ ||
      header.payload_bytes != block_count(remaining_) * kSealedBlockBytes) {
    return fail(Errc::not_found, "the store has not sent the blocks");
  }
  has_reply_begun_ = true;
  return {};
}

Result<void> StoreSocket::receive(MutableBytes into) {
  STOKEFS_CHECK(into.size() <= remaining_.length);
  if (!has_reply_begun_) {
    TRY(begin_reply());
  }
  while (!into.empty()) {
    const uint64_t block = remaining_.offset / kBlockBytes;
    const size_t within = remaining_.offset % kBlockBytes;
    size_t count = std::min(into.size() / kBlockBytes, kBlocksAtOnce) * kBlockBytes;
    if (within == 0 && count > 0) {
      TRY(receive_blocks(block, into.first(count)));
    } else {
      if (!has_block_) {
        TRY(receive_blocks(block, block_));
      }
      count = std::min(into.size(), kBlockBytes - within);
      copy_bytes(Bytes(block_).subspan(within, count), into);
      has_block_ = within + count < kBlockBytes;
    }
    into = into.subspan(count);
    remaining_.offset += static_cast<uint32_t>(count);
    remaining_.length -= static_cast<uint32_t>(count);
  }
  if (remaining_.length == 0 && std::exchange(owes_receipt_, false)) {
    return send_message({.kind = kind::kReceipt});
  }
  return {};
}

Result<void> StoreSocket::skip(size_t length) {
  std::vector<uint8_t> unwanted(std::min(length, kBlocksAtOnce * kBlockBytes));
  for (; length > 0; length -= unwanted.size()) {
    unwanted.resize(std::min(length, unwanted.size()));
    TRY(receive(unwanted));
  }
  return {};
}

Result<void> StoreSocket::receive_blocks(uint64_t first, MutableBytes into) {
  const size_t count = into.size() / kBlockBytes;
  std::array<uint32_t, kBlocksAtOnce> checksums{};
  std::array<iovec, 2 * kBlocksAtOnce> parts{};
  for (size_t i = 0; i < count; ++i) {
    parts.at(2 * i) = {&into[i * kBlockBytes], kBlockBytes};
    parts.at((2 * i) + 1) = {&checksums.at(i), sizeof(uint32_t)};
  }
  TRY(receive_parts(std::span(parts).first(2 * count)));
  for (size_t i = 0; i < count; ++i) {
    if (checksums.at(i) != placed_crc32c(remaining_.blob, (first + i) * kBlockBytes,
                                         into.subspan(i * kBlockBytes, kBlockBytes))) {
      return fail(Errc::damaged, "a block fails its checksum");
    }
  }
  return {};
}

// Without its payload.
Result<Message> StoreSocket::receive_frame(FrameHeader& header) {
  iovec part{&header, sizeof(header)};
  TRY(receive_parts({&part, 1}));
  TRY(check_frame_header(header, kReplyLimits));
  Message message{.kind = header.kind, .body = std::string(header.body_bytes, '\0')};
  part = {message.body.data(), message.body.size()};
  TRY(receive_parts({&part, message.body.empty() ? 0U : 1U}));
  TRY(check_frame_body(header, message));
  return message;
}

Result<void> StoreSocket::receive_parts(std::span<iovec> parts) {
  for (; tls_ && !parts.empty(); parts = parts.subspan(1)) {
    TRY(receive_encrypted({static_cast<uint8_t*>(parts[0].iov_base), parts[0].iov_len}));
  }
  while (!parts.empty()) {
    msghdr header{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
    const ssize_t count = recvmsg(socket_.get(), &header, MSG_WAITALL);
    if (count <= 0) {
      return fail(Errc::unavailable, "the store is silent or gone");
    }
    size_t left = count;
    for (; !parts.empty() && left >= parts[0].iov_len; parts = parts.subspan(1)) {
      left -= parts[0].iov_len;
    }
    if (left > 0) {
      parts[0] = {static_cast<uint8_t*>(parts[0].iov_base) + left, parts[0].iov_len - left};
    }
  }
  return {};
}

Result<void> StoreSocket::receive_encrypted(MutableBytes into) {
  while (!into.empty()) {
    const size_t count = TRY(tls_->read(into));
    if (count == 0) {
      TRY(fill_tls());
    }
    into = into.subspan(count);
  }
  return {};
}

// Sends what TLS has to say, and waits for more from the store.
Result<void> StoreSocket::fill_tls() {
  TRY(flush_tls());
  const MutableBytes space = tls_->space();
  const ssize_t count = recv(socket_.get(), space.data(), space.size(), 0);
  if (count <= 0) {
    return fail(Errc::unavailable, "the store is silent or gone");
  }
  tls_->filled(count);
  return {};
}

Result<void> StoreSocket::flush_tls() {
  for (Bytes output = tls_->output(); !output.empty(); output = tls_->output()) {
    TRY(send_bytes(output));
    tls_->sent(output.size());
  }
  return {};
}

Result<void> StoreSocket::send_message(const Message& message) {
  const std::string frame = frame_prefix(message);
  if (!tls_) {
    return send_bytes(bytes_of(frame));
  }
  for (Bytes rest = bytes_of(frame); !rest.empty();) {
    const size_t count = tls_->write(rest);
    if (count == 0) {
      TRY(fill_tls());  // Its handshake is not done.
    }
    rest = rest.subspan(count);
  }
  return flush_tls();
}

Result<void> StoreSocket::send_bytes(Bytes bytes) const {
  if (send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) != std::ssize(bytes)) {
    return fail(Errc::unavailable, "the store takes no request");
  }
  return {};
}

}  // namespace stokefs::intercept
