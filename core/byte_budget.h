// Counts bytes that are in use against a limit. Each user holds a charge, which gives its bytes
// back when it is destroyed, and may outlive the budget. For one thread.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>

namespace stokefs {

class ByteBudget {
  struct Account {
    uint64_t used_bytes = 0;
    std::shared_ptr<Account> whole;
  };

 public:
  static constexpr uint64_t kUnlimited = UINT64_MAX;

  class Charge {
   public:
    Charge() = default;  // Of nothing, to no budget.
    Charge(Charge&& other) noexcept { *this = std::move(other); }
    Charge& operator=(Charge&& other) noexcept {
      resize(0);
      account_ = std::move(other.account_);
      bytes_ = std::exchange(other.bytes_, 0);
      return *this;
    }
    ~Charge() { resize(0); }

    void resize(uint64_t bytes) {
      for (Account* each = account_.get(); each != nullptr; each = each->whole.get()) {
        each->used_bytes += bytes - bytes_;
      }
      bytes_ = bytes;
    }

   private:
    friend class ByteBudget;

    std::shared_ptr<Account> account_;
    uint64_t bytes_ = 0;
  };

  explicit ByteBudget(uint64_t limit_bytes = kUnlimited) : limit_bytes_(limit_bytes) {}
  ByteBudget(const ByteBudget&) = delete;
  ByteBudget& operator=(const ByteBudget&) = delete;

  // What is charged to a part is charged to the whole too. Each checks only its own limit.
  explicit ByteBudget(const ByteBudget& whole, uint64_t limit_bytes) : limit_bytes_(limit_bytes) {
    account_->whole = whole.account_;
  }

  // Whether or not there is room.
  [[nodiscard]] Charge charge(uint64_t bytes) const {
    Charge made;
    made.account_ = account_;
    made.resize(bytes);
    return made;
  }

  [[nodiscard]] bool has_room(uint64_t bytes) const { return used_bytes() + bytes <= limit_bytes_; }

  // For a queue, in which an item that is larger than the limit must get its turn too.
  [[nodiscard]] bool admits(uint64_t bytes) const { return used_bytes() == 0 || has_room(bytes); }

  [[nodiscard]] uint64_t used_bytes() const { return account_->used_bytes; }
  [[nodiscard]] uint64_t limit_bytes() const { return limit_bytes_; }

 private:
  std::shared_ptr<Account> account_ = std::make_shared<Account>();
  uint64_t limit_bytes_;
};

}  // namespace stokefs
