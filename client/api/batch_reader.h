// Carries batches of reads out, into their callers' memory. Belongs to the cluster's loop.
#pragma once

#include "client/api/pack_cache.h"
#include "client/api/samples.h"
#include "client/api/stokefs.h"
#include "store/client/direct_reader.h"

namespace stokefs {

// The errno of the C interface.
int api_errno(const Error& error);

class BatchReader {
 public:
  struct Outcome {
    size_t failures = 0;
    std::string message;  // Of the first.
  };

  struct Batch {
    std::shared_ptr<Samples> samples;
    std::span<stokefs_read> reads;  // Empty once it has ended.
    Callback<Outcome> done;         // Likewise.

    Deadline deadline;
    bool has_timed_out = false;
    size_t open_landings = 0;
    std::vector<uint32_t> open_pieces;  // Of each read.
    size_t open_reads = 0;
    size_t first_failure = SIZE_MAX;
    Outcome outcome;
  };
  using SharedBatch = std::shared_ptr<Batch>;

  BatchReader(Cluster& cluster, TransportChoice transport, uint64_t cache_bytes)
      : cluster_(cluster),
        transport_(transport),
        cache_(cluster.stores(), cache_bytes),
        direct_reader_(cluster.loop(), cluster.stores()),
        flush_(cluster.loop()) {}

  void start(const SharedBatch& batch);

  // Ends it now, unless it has ended.
  void cancel(Batch& batch);

  DirectReader& direct_reader() { return direct_reader_; }

 private:
  // What one request fetches of a read.
  struct Piece {
    SharedBatch batch;
    size_t read = 0;
    SharedSegment home;
    uint64_t begin = 0;  // In the segment's stream.
    uint64_t length = 0;
    uint64_t place = 0;  // In the read's buffer.
    bool goes_alone = false;
    bool may_land = true;  // It has yet to try going straight to registered memory.

    [[nodiscard]] uint8_t* memory() const {
      return static_cast<uint8_t*>(batch->reads[read].buffer) + place;
    }
  };

  [[nodiscard]] Result<void> check_readable(const Samples& samples) const;
  void on_located(const SharedBatch& batch, size_t number, const Result<Node>& file);
  void enqueue(Piece piece);
  void send_waiting();
  void send(std::vector<Piece> pieces, uint64_t bytes);
  void land(std::vector<Piece> pieces, uint64_t bytes);
  void on_fetched(std::vector<Piece>& pieces, const Result<Buffer>& bytes);
  static void fill(const Piece& piece, Bytes bytes);
  static void fail_read(const SharedBatch& batch, size_t number, int code, std::string_view reason);
  static void close_piece(const SharedBatch& batch, size_t number);
  static void finish(const SharedBatch& batch);

  Cluster& cluster_;
  TransportChoice transport_;
  PackCache cache_;
  DirectReader direct_reader_;
  std::deque<Piece> waiting_;
  uint64_t bytes_in_flight_ = 0;
  Timer flush_;
  Lifetime lifetime_;
};

}  // namespace stokefs
