// One connection's TLS 1.3, between buffers. Its key is pre-shared, and comes from the client's
// credential, so there are no certificates. No I/O happens here.
#pragma once

#include <memory>

#include "transport/common/channel.h"

namespace stokefs {

class Tls {
 public:
  // Far below what is safe for AES-GCM.
  static constexpr uint64_t kBytesPerKey = 64 * kGiB;

  Tls(const Credential& credential, Side side, uint64_t bytes_per_key = kBytesPerKey);
  ~Tls();

  // Each gives how many bytes it has moved. 0 says that it waits for the other end; a write must
  // then be repeated with the same bytes. Only a read reports a failure.
  Result<size_t> read(MutableBytes into);
  size_t write(Bytes bytes);

  // Once read() has run dry: where to put what comes from the network, and then how much came.
  MutableBytes space();
  void filled(size_t count);

  // What is to go to the network next, which stays in place until it has; and how much has.
  Bytes output();
  void sent(size_t count);

  // Whether anything has been read.
  [[nodiscard]] bool is_established() const;

  // After a failure: what tells the other end why. It is a frame if that end does not encrypt.
  std::string last_words();

 private:
  struct State;

  void note_failure(int outcome);

  std::unique_ptr<State> state_;
  Result<void> soundness_;
  uint64_t bytes_per_key_;
  uint64_t bytes_with_key_ = 0;
  bool has_heard_ = false;
  bool has_plain_peer_ = false;
};

}  // namespace stokefs
