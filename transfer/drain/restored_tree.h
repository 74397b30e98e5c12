// Works out what a restore gives: the target's files as the record describes them, without what the
// volume had deleted or a round has yet to commit, and with whatever others have put there.
#pragma once

#include "transfer/drain/record_log.h"
#include "transfer/drain/target_files.h"

namespace stokefs::drain {

struct RestoredTree {
  struct Node {
    Entry entry;
    const Found* found = nullptr;  // Null if only the record has it.
    bool is_recorded = false;
  };

  TargetFiles files;
  std::map<std::string, Node, std::less<>> nodes;  // By path. Each has its folder, but for the top.
  Entries leftovers;
  Entries missing;                   // Of the record. They have the presence that it gives them.
  std::vector<std::string> changed;  // By others.
  bool has_last_copies = false;      // The volume has some that are missing, and keeps them.
  uint64_t disowned_files = 0;
  bool differs_from_record = false;
};

// Of the path `top` in the target.
Result<RestoredTree> read_restored_tree(const Context& context, const Head& head,
                                        const std::string& top);

}  // namespace stokefs::drain
