// A sum of bytes, and shares of it that take themselves off. For one thread.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>

namespace stokefs::scratch {

class ByteCounter {
 public:
  // It may outlive its counter.
  class Share {
   public:
    explicit Share(const ByteCounter& counter) : sum_(counter.sum_) {}
    Share(const Share&) = delete;
    Share& operator=(const Share&) = delete;
    ~Share() { set(0); }

    void set(uint64_t bytes) { *sum_ += bytes - std::exchange(bytes_, bytes); }

   private:
    std::shared_ptr<uint64_t> sum_;
    uint64_t bytes_ = 0;
  };

  [[nodiscard]] uint64_t bytes() const { return *sum_; }

 private:
  std::shared_ptr<uint64_t> sum_ = std::make_shared<uint64_t>();
};

}  // namespace stokefs::scratch
