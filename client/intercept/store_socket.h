// A blocking connection to one store, in a program that knows nothing of it. It has one request
// open at most, whose reply waits in the kernel until it is received straight into a reader's
// memory. For one thread at a time. After a failure it is of no more use.
#pragma once

#include <sys/uio.h>

#include "client/intercept/protocol.h"
#include "store/protocol/blob.h"
#include "transport/common/frame.h"
#include "transport/common/tls.h"

namespace stokefs::intercept {

class StoreSocket {
 public:
  // To the extent's store.
  static Result<std::unique_ptr<StoreSocket>> connect(const Extent& extent,
                                                      const Credential& credential);

  StoreSocket(const StoreSocket&) = delete;
  StoreSocket& operator=(const StoreSocket&) = delete;

  // It never shuts the connection down, which a parent process may still be using.
  ~StoreSocket();

  // False if the program has closed its descriptor, whose number may now be another file's.
  [[nodiscard]] bool is_intact() const;

  // While nothing remains.
  Result<void> request(const Extent& extent, bool is_ahead);

  // The next of the bytes that remain, checked. After a failure the memory may hold anything.
  Result<void> receive(MutableBytes into);
  Result<void> skip(size_t length);

  [[nodiscard]] const Extent& remaining() const { return remaining_; }

 private:
  StoreSocket(Fd socket, uint64_t inode) : socket_(std::move(socket)), inode_(inode) {}

  Result<void> greet(const Credential& credential);
  Result<void> begin_reply();
  Result<void> receive_blocks(uint64_t first, MutableBytes into);
  Result<Message> receive_frame(FrameHeader& header);
  Result<void> receive_parts(std::span<iovec> parts);
  Result<void> receive_encrypted(MutableBytes into);
  Result<void> fill_tls();
  Result<void> flush_tls();
  Result<void> send_message(const Message& message);
  Result<void> send_bytes(Bytes bytes) const;

  Fd socket_;
  uint64_t inode_;
  std::unique_ptr<Tls> tls_;  // Null if it is not encrypted.
  uint64_t last_call_ = 0;

  Extent remaining_;
  bool has_reply_begun_ = false;
  bool owes_receipt_ = false;

  // For a block of which a reader wants only a part.
  std::array<uint8_t, kBlockBytes> block_{};
  bool has_block_ = false;
};

}  // namespace stokefs::intercept
