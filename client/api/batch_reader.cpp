#include "client/api/batch_reader.h"

#include <algorithm>

#include "core/text.h"
#include "meta/protocol/dataset_name.h"

namespace stokefs {
namespace {

// Several requests for one batch let the disk, the network and the checksums overlap.
constexpr size_t kPiecesPerRequest = 64;
constexpr uint64_t kRequestBytes = 1 * kMiB;
constexpr uint64_t kBytesInFlight = 16 * kMiB;  // For each store.
constexpr Duration kNamingPatience = 1s;

// Once a batch has waited out its timeout, the rest of it waits only for the stores that answer.
constexpr Duration kLatePatience = 2s;

}  // namespace

int api_errno(const Error& error) {
  switch (error.code) {
    case Errc::timed_out:
      return ETIMEDOUT;
    case Errc::denied:
      return EACCES;
    case Errc::unsupported:
      return ENOTSUP;
    default:
      return to_errno(error);
  }
}

Result<void> BatchReader::check_readable(const Samples& samples) const {
  if (std::ranges::any_of(cluster_.catalog().stores, &wire::StoreInfoData::rdma_only)) {
    TRY(check_transport(cluster_.catalog(), transport_));
  }
  return samples.check_present();
}

void BatchReader::start(const SharedBatch& batch) {
  const Result<void> present = check_readable(*batch->samples);
  const uint64_t count = batch->samples->index().version().files;
  const size_t reads = batch->reads.size();
  batch->deadline = batch->samples->deadline();
  batch->open_pieces.assign(reads, 1);
  batch->open_reads = reads;
  for (size_t number = 0; number < reads; ++number) {
    stokefs_read& read = batch->reads[number];
    read.result = 0;
    if (read.index >= count) {
      fail_read(batch, number, ERANGE, fmt::format("it has only {}", count_of(count, "sample")));
    } else if (read.buffer == nullptr && read.length > 0) {
      fail_read(batch, number, EINVAL, "its buffer is null");
    } else if (!present) {
      fail_read(batch, number, api_errno(present.error()), present.error().message);
    } else {
      batch->samples->locate(read.index, batch->deadline,
                             lifetime_.guard([this, batch, number](const Result<Node>& file) {
                               on_located(batch, number, file);
                             }));
    }
  }
  if (reads == 0) {
    finish(batch);
  }
  send_waiting();
}

void BatchReader::on_located(const SharedBatch& batch, size_t number, const Result<Node>& file) {
  if (batch->reads.empty()) {
    return;
  }
  if (!file) {
    fail_read(batch, number, api_errno(file.error()), file.error().message);
    return;
  }
  stokefs_read& read = batch->reads[number];
  const uint64_t length = std::min(read.length, minus_or_zero(file->entry().size(), read.offset));
  read.result = static_cast<int64_t>(length);
  if (length == 0) {
    close_piece(batch, number);
    return;
  }
  Piece piece{batch, number, file->home, file->entry().data() + read.offset, length};
  if (!cache_.read(batch->samples->index().version().id, *file, read.offset, length,
                   batch->deadline, [this, piece](const Result<Buffer>& bytes) {
                     if (bytes) {
                       fill(piece, bytes->bytes());
                     } else {
                       enqueue(piece);
                     }
                   })) {
    enqueue(std::move(piece));
  }
}

void BatchReader::enqueue(Piece piece) {
  waiting_.push_back(std::move(piece));
  if (!flush_.running()) {
    flush_.start(0s, [this] { send_waiting(); });
  }
}

void BatchReader::send_waiting() {
  while (!waiting_.empty() && bytes_in_flight_ < kBytesInFlight * cluster_.stores().breadth()) {
    std::vector<Piece> pieces;
    uint64_t bytes = 0;
    while (!waiting_.empty() && pieces.size() < kPiecesPerRequest && bytes < kRequestBytes) {
      Piece& next = waiting_.front();
      if (next.batch->reads.empty()) {
        waiting_.pop_front();
        continue;
      }
      if (const int64_t result = next.batch->reads[next.read].result; result < 0) {
        const Piece rest = std::move(next);  // Of a read that has failed.
        waiting_.pop_front();
        close_piece(rest.batch, rest.read);
        continue;
      }
      next.may_land = next.may_land && direct_reader_.covers({next.memory(), next.length});
      if (!pieces.empty() && (next.goes_alone || pieces.front().goes_alone ||
                              next.may_land != pieces.front().may_land)) {
        break;
      }
      Piece& taken = pieces.emplace_back(next);
      taken.length = std::min(next.length, kRequestBytes);
      bytes += std::max<uint64_t>(taken.length, kPageBytes);
      next.length -= taken.length;
      if (next.length == 0) {
        waiting_.pop_front();
      } else {
        next.begin += taken.length;
        next.place += taken.length;
        ++next.batch->open_pieces[next.read];
      }
    }
    if (!pieces.empty() && pieces.front().may_land) {
      land(std::move(pieces), bytes);
    } else if (!pieces.empty()) {
      send(std::move(pieces), bytes);
    }
  }
}

void BatchReader::send(std::vector<Piece> pieces, uint64_t bytes) {
  std::vector<BlobRange> ranges;
  for (const Piece& piece : pieces) {
    std::ranges::move(piece.home->ranges(piece.begin, piece.begin + piece.length),
                      std::back_inserter(ranges));
  }
  bytes_in_flight_ += bytes;
  Deadline deadline;
  for (const Piece& piece : pieces) {
    const Deadline own = piece.batch->samples->deadline();
    deadline = std::max(
        deadline, piece.batch->has_timed_out ? std::min(own, Clock::now() + kLatePatience) : own);
  }
  cluster_.stores().read(std::move(ranges), Lane::demand, deadline,
                         lifetime_.guard([this, bytes, pieces = std::move(pieces)](
                                             const Result<Buffer>& read) mutable {
                           bytes_in_flight_ -= bytes;
                           on_fetched(pieces, read);
                           send_waiting();
                         }));
}

void BatchReader::land(std::vector<Piece> pieces, uint64_t bytes) {
  std::vector<DirectReader::Landing> landings;
  std::vector<size_t> ends;  // Of each piece's landings.
  for (const Piece& piece : pieces) {
    uint8_t* memory = piece.memory();
    for (const BlobRange& range : piece.home->ranges(piece.begin, piece.begin + piece.length)) {
      landings.push_back({range, std::exchange(memory, memory + range.length)});
    }
    ends.push_back(landings.size());
    ++piece.batch->open_landings;
  }
  bytes_in_flight_ += bytes;
  direct_reader_.read(landings, [this, bytes, ends, pieces = std::move(pieces)](
                                    const std::vector<bool>& landed) mutable {
    bytes_in_flight_ -= bytes;
    for (size_t i = 0, landing = 0; i < pieces.size(); ++i) {
      Piece& piece = pieces[i];
      bool is_whole = !piece.batch->reads.empty();
      for (; landing < ends[i]; ++landing) {
        is_whole = is_whole && landed[landing];
      }
      --piece.batch->open_landings;
      if (is_whole) {
        close_piece(piece.batch, piece.read);
      } else {
        piece.may_land = false;
        waiting_.push_back(std::move(piece));
      }
    }
    send_waiting();
  });
}

void BatchReader::on_fetched(std::vector<Piece>& pieces, const Result<Buffer>& bytes) {
  size_t start = 0;
  for (Piece& piece : pieces) {
    piece.batch->has_timed_out |= !bytes && bytes.error().code == Errc::timed_out;
    if (bytes) {
      fill(piece, bytes->bytes().subspan(std::exchange(start, start + piece.length), piece.length));
    } else if (pieces.size() > 1) {
      piece.goes_alone = true;  // To find out which of them the fault touches.
      waiting_.push_back(std::move(piece));
    } else {
      piece.batch->samples->index().explain(
          bytes.error(), piece.batch->samples->deadline(), [piece](const Error& why) {
            fail_read(piece.batch, piece.read, api_errno(why), why.message);
          });
    }
  }
}

void BatchReader::fill(const Piece& piece, Bytes bytes) {
  if (!piece.batch->reads.empty()) {
    copy_bytes(bytes, {piece.memory(), piece.length});
    close_piece(piece.batch, piece.read);
  }
}

void BatchReader::fail_read(const SharedBatch& batch, size_t number, int code,
                            std::string_view reason) {
  if (batch->reads.empty()) {
    return;
  }
  if (batch->reads[number].result >= 0) {
    batch->reads[number].result = -code;
    ++batch->outcome.failures;
    if (number < batch->first_failure) {
      batch->first_failure = number;
      batch->outcome.message = reason;
    }
  }
  close_piece(batch, number);
}

void BatchReader::close_piece(const SharedBatch& batch, size_t number) {
  if (--batch->open_pieces[number] == 0 && --batch->open_reads == 0) {
    finish(batch);
  }
}

void BatchReader::finish(const SharedBatch& batch) {
  const std::span<const stokefs_read> reads = std::exchange(batch->reads, {});
  if (batch->outcome.failures == 0) {
    std::exchange(batch->done, nullptr)(Outcome());
    return;
  }
  Index& index = batch->samples->index();
  const uint64_t number = reads[batch->first_failure].index;
  index.query(
      [number, count = index.version().files](IndexView& view) -> Result<std::string> {
        std::string path;
        TRY(number < count ? view.file_at(static_cast<uint32_t>(number), &path) : Node());
        return path;
      },
      Clock::now() + kNamingPatience,
      [batch, number](const Result<std::string>& path) {
        Outcome& outcome = batch->outcome;
        outcome.message =
            fmt::format("cannot read sample {} of {}{}: {}", number,
                        label_of(batch->samples->index().version()),
                        path && !path->empty() ? ", " + quote(*path) : "", outcome.message);
        if (batch->done) {
          std::exchange(batch->done, nullptr)(outcome);
        }
      });
}

void BatchReader::cancel(Batch& batch) {
  if (batch.open_landings > 0) {
    direct_reader_.abandon();
  }
  for (size_t number = 0; number < batch.reads.size(); ++number) {
    if (batch.open_pieces[number] > 0) {
      batch.reads[number].result = -ECANCELED;
    }
  }
  batch.reads = {};
  if (batch.done) {
    std::exchange(batch.done, nullptr)(Outcome());
  }
}

}  // namespace stokefs
