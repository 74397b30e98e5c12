// Reads archives, several at once: their members' bytes go to the packer as they come, and their
// entries into the intake's listing. Blocks.
#pragma once

#include "transfer/stage/intake.h"
#include "transfer/stage/packer.h"

namespace stokefs {

constexpr size_t kMaxArchiveNesting = 4;

// Unless the options say otherwise, an archive may unpack to the first plus so many times its size.
constexpr uint64_t kFreeExpansionBytes = 8 * kGiB;
constexpr uint64_t kMaxExpansion = 100;

struct Unpacking {
  StageContext& context;
  Intake& intake;
  Ledger& ledger;
  Packer& packer;
  bool lists = true;  // And warns. Not on a second reading.
};

Result<void> unpack(const Unpacking& unpacking, std::span<const ArchiveJob* const> archives);

}  // namespace stokefs
