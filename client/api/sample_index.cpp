#include "client/api/sample_index.h"

namespace stokefs {
namespace {

constexpr size_t kMaxRuns = size_t{1} << 18U;

}  // namespace

Result<Node> SampleIndex::at(IndexView& view, uint32_t number) {
  if (auto after = runs_.upper_bound(number); after != runs_.begin()) {
    if (const auto& [first, run] = *std::prev(after); number - first < run.count) {
      return view.at(run.position + (number - first));
    }
  }
  Node file = TRY(view.file_at(number));
  const Segment& segment = file.home->segment;
  const auto continues = [&](uint32_t position) {
    const wire::Entry& entry = segment.at(position);
    return is_file(entry) && entry.rank() - position == number - file.position;
  };
  uint32_t begin = file.position;
  uint32_t end = begin + 1;
  while (begin > segment.first() && continues(begin - 1)) {
    --begin;
  }
  while (end < segment.end() && continues(end)) {
    ++end;
  }
  if (runs_.size() < kMaxRuns) {
    runs_[number - (file.position - begin)] = {begin, end - begin};
  }
  return file;
}

}  // namespace stokefs
