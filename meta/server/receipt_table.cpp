#include "meta/server/receipt_table.h"

#include <algorithm>

#include "meta/protocol/receipt.h"
#include "meta/server/repair_step.h"

namespace stokefs {
namespace {

constexpr size_t kPageBytesOfNotes = 4 * kMiB;

bool are_in_order(std::span<const ChunkNote> notes, uint32_t blob_length) {
  uint64_t free_from = 0;
  for (const ChunkNote& note : notes) {
    if (note.offset < free_from || note.length == 0) {
      return false;
    }
    free_from = uint64_t{note.offset} + note.length;
  }
  return free_from <= blob_length;
}

// Only stamps change, since the bytes cannot.
Result<std::string> restamped(std::string_view text, std::span<const ChunkNote> changes) {
  std::string changed;
  for (ChunkNote note : TRY(parse_notes(text))) {
    const auto change = std::ranges::lower_bound(changes, note.offset, {}, &ChunkNote::offset);
    if (change != changes.end() && change->key == note.key && change->hash == note.hash) {
      note.stamp = change->stamp;
    }
    append_note(changed, note);
  }
  return changed;
}

}  // namespace

Result<void> ReceiptTable::put(std::span<const wire::ReceiptData> receipts) {
  Batch batch;
  for (wire::ReceiptData receipt : receipts) {
    const auto record = TRY(blobs_.find(receipt.blob));
    if (!record) {
      continue;
    }
    const std::vector<ChunkNote> notes = TRY(parse_notes(receipt.notes));
    if (!are_in_order(notes, record->length)) {
      return fail(Errc::invalid, "the receipt of blob {} does not fit it", receipt.blob.hex());
    }
    std::string key = key_of(Table::receipt, receipt.blob);
    if (const auto stored = TRY(database_.find<wire::ReceiptData>(key))) {
      receipt.notes = TRY(restamped(stored->notes, notes));
    }
    batch.put(std::move(key), encode(receipt));
  }
  return database_.write(batch, Durability::lazy);
}

Result<wire::ReceiptsData> ReceiptTable::get(const wire::ReceiptsRequestData& request) {
  if (!stores_.inventoried_at()) {
    return fail(Errc::unavailable, "it has yet to hear what its stores have");
  }
  const Standings standings = stores_.standings();
  wire::ReceiptsData reply;
  BlobTable::Edit edit;
  size_t bytes = 0;
  for (const Id& blob :
       TRY(blobs_.blobs_of(request.holder, meta_rpc::kMaxBlobsPerRequest, request.after))) {
    if (bytes >= kPageBytesOfNotes) {
      break;
    }
    reply.next = blob;
    const auto record = TRY(blobs_.find(blob));
    auto receipt = TRY(database_.find<wire::ReceiptData>(key_of(Table::receipt, blob)));
    if (!record || !receipt || record->replicas < request.replicas ||
        reachable_holders(*record, standings).empty()) {
      ++reply.withheld;
      continue;
    }
    if (!request.borrower.empty()) {
      TRY(blobs_.share(edit, request.borrower, blob, *record));
    }
    bytes += receipt->notes.size();
    reply.receipts.push_back(std::move(*receipt));
  }
  TRY(blobs_.commit(std::move(edit), Durability::lazy));
  return reply;
}

}  // namespace stokefs
