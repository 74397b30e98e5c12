// Sorts any number of records in bounded memory: sorted runs move to a temporary file, and are
// merged as they are read. For one thread at a time.
#pragma once

#include "core/file.h"

namespace stokefs {

class Sorter {
 public:
  using Less = std::function<bool(std::string_view, std::string_view)>;

  // Valid until a record is added.
  class Cursor {
   public:
    // Empty at the end. It is valid until the next call.
    Result<std::string_view> next();

   private:
    friend class Sorter;

    struct Run {
      uint64_t unread_from = 0;  // In the file.
      uint64_t end = 0;
      std::string read;
      size_t taken = 0;  // Of what has been read; or of the records, for the run in memory.
      std::string_view front;
    };

    explicit Cursor(const Sorter& sorter) : sorter_(&sorter) {}
    Result<void> advance(Run& run);
    Result<void> refill(Run& run, size_t count);

    const Sorter* sorter_;
    std::vector<Run> runs_;   // The first is the one in memory.
    std::vector<Run*> heap_;  // But for the last, whose front has been given.
  };

  explicit Sorter(Less less, size_t memory_bytes = 128 * kMiB)
      : less_(std::move(less)), memory_bytes_(memory_bytes) {}

  // It must not be empty.
  Result<void> add(std::string_view record);
  Result<Cursor> read();

 private:
  [[nodiscard]] std::string_view record_at(uint32_t start) const;
  void sort();
  Result<void> spill();

  Less less_;
  size_t memory_bytes_;
  std::string records_;  // Each after its length.
  std::vector<uint32_t> starts_;
  bool is_sorted_ = true;
  Fd file_;
  std::vector<uint64_t> run_ends_{0};
};

}  // namespace stokefs
