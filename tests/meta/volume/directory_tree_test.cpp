#include "meta/volume/directory_tree.h"

#include <sys/stat.h>

#include "tests/support/support.h"

namespace stokefs::scratch {

TEST_CASE("a move is refused exactly while it would put a folder past the limit of depth") {
  const TempDir root;
  const auto database = must(Database::open(root.path()));
  Transaction txn(*database, {.id = Id::random(), .name = "volume", .clock = kRoot});
  DirectoryTree(txn).make_root(0, 0);

  // Gives each folder of a chain, from its top down.
  const auto make_chain = [&](uint64_t parent, const std::string& name, size_t levels) {
    std::vector<uint64_t> chain;
    while (chain.size() < levels) {
      ++txn.stamp;
      parent =
          must(DirectoryTree(txn).make({.parent = parent, .name = name, .mode = S_IFDIR})).number;
      chain.push_back(parent);
    }
    return chain;
  };
  // One that is refused leaves no trace.
  const auto moves = [&](const RenameRequestData& request) {
    Transaction trial = txn;
    ++trial.stamp;
    const Result<void> outcome = DirectoryTree(trial).rename(request);
    CHECK((outcome || outcome.error().code == Errc::name_too_long));
    txn = outcome ? trial : txn;
    return static_cast<bool>(outcome);
  };
  // It grows at its top, which takes a few steps for each level.
  const uint64_t bottom = make_chain(kRoot, "deep", 1).back();
  for (int levels = 1; levels < 990; ++levels) {
    const uint64_t top = make_chain(kRoot, "top", 1).back();
    DirectoryTree tree(txn);
    must(tree.rename({.parent = kRoot, .name = "deep", .new_parent = top, .new_name = "deep"}));
    must(tree.rename({.parent = kRoot, .name = "top", .new_parent = kRoot, .new_name = "deep"}));
  }
  const auto moved = make_chain(kRoot, "moved", 11);
  const auto branch = make_chain(moved[4], "branch", 6);
  const RenameRequestData down{
      .parent = kRoot, .name = "moved", .new_parent = bottom, .new_name = "moved"};

  CHECK(!moves(down));
  must(DirectoryTree(txn).remove({.inode = moved[9], .name = "moved"}, true));
  CHECK(!moves(down));
  CHECK(moves({.parent = branch[4], .name = "branch", .new_parent = kRoot, .new_name = "leaf"}));
  CHECK(moves(down));

  CHECK(!moves({.parent = kRoot, .name = "deep", .new_parent = branch[5], .new_name = "deep"}));
  make_chain(kRoot, "two", 2);
  CHECK(!moves({.parent = moved[8],
                .name = "moved",
                .new_parent = kRoot,
                .new_name = "two",
                .replacing = Replacing::exchange}));
}

}  // namespace stokefs::scratch
