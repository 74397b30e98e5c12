#include "tests/simulation/library_client.h"

#include <array>
#include <climits>
#include <memory>

#include "client/api/stokefs.h"
#include "tests/simulation/machine/random.h"
#include "tests/simulation/machine/trace.h"

namespace stokefs::simulation {
namespace {

Result<uint64_t> checked(int64_t outcome) {
  if (outcome < 0) {
    return Error(outcome == -ETIMEDOUT ? Errc::timed_out : Errc::io, stokefs_error());
  }
  return static_cast<uint64_t>(outcome);
}

// The reads fill the tree.
Result<std::vector<stokefs_read>> plan_reads(stokefs_dataset* dataset, FileTree& tree) {
  std::vector<stokefs_read> reads;
  for (uint64_t index = 0; index < stokefs_count(dataset); ++index) {
    std::array<char, PATH_MAX> path{};
    TRY(checked(stokefs_path(dataset, index, path.data(), path.size())));
    std::string& content = tree[path.data()];
    content.resize(TRY(checked(stokefs_size(dataset, index))));
    for (uint64_t offset = 0; offset < content.size(); offset += reads.back().length) {
      const uint64_t left = content.size() - offset;
      reads.push_back({.index = index,
                       .offset = offset,
                       .length = one_in(3) ? any_between(1, left) : left,
                       .buffer = &content[offset]});
    }
  }
  for (size_t count = one_in(2) ? reads.size() : 0; count > 1; --count) {
    std::swap(reads[count - 1], reads[any_below(count)]);
  }
  return reads;
}

}  // namespace

Result<FileTree> read_with_library(const Path& cluster_file, const std::string& label) {
  const stokefs_options options{.size = sizeof(stokefs_options),
                                .flags = one_in(4) ? uint32_t{STOKEFS_NO_CACHE} : 0};
  stokefs_cluster* cluster = nullptr;
  TRY(checked(stokefs_connect(cluster_file.c_str(), &options, &cluster)));
  const std::unique_ptr<stokefs_cluster, void (*)(stokefs_cluster*)> connected(cluster,
                                                                               stokefs_disconnect);
  stokefs_dataset* dataset = nullptr;
  TRY(checked(stokefs_open(cluster, label.c_str(), &dataset)));
  const std::unique_ptr<stokefs_dataset, void (*)(stokefs_dataset*)> opened(dataset, stokefs_close);

  FileTree tree;
  std::vector<stokefs_read> reads = TRY(plan_reads(dataset, tree));
  for (std::span<stokefs_read> rest = reads; !rest.empty();) {
    const std::span<stokefs_read> batch = rest.first(any_size(1, rest.size()));
    TRY(checked(stokefs_read_batch(dataset, batch.data(), batch.size())));
    for (const stokefs_read& read : batch) {
      if (TRY(checked(read.result)) != read.length) {
        violation("wrong dataset: a read of {} bytes gave {}", read.length, read.result);
      }
    }
    rest = rest.subspan(batch.size());
  }
  return tree;
}

}  // namespace stokefs::simulation
