// Lets stages share blobs. A blob gets its receipt once it is whole on its stores, and keeps it for
// life; a stage reads the receipts of the newest version and of unfinished stages, and sends only
// the chunks that they lack. A lazy write that is lost makes a stage send more, or fail.
#pragma once

#include "meta/server/store_table.h"

namespace stokefs {

class ReceiptTable {
 public:
  ReceiptTable(Database& database, BlobTable& blobs, const StoreTable& stores)
      : database_(database), blobs_(blobs), stores_(stores) {}

  Result<void> put(std::span<const wire::ReceiptData> receipts);

  // The borrower, if there is one, must be an open upload.
  Result<wire::ReceiptsData> get(const wire::ReceiptsRequestData& request);

 private:
  Database& database_;
  BlobTable& blobs_;
  const StoreTable& stores_;
};

}  // namespace stokefs
