#include "transfer/stage/streamed_members.h"

#include "core/text.h"
#include "meta/protocol/segment.h"

namespace stokefs {
namespace {

// A short text is always kept, since its entry takes more. Longer ones have a limit for all.
constexpr size_t kShortTextBytes = 255;
constexpr uint64_t kMaxTextBytes = 128 * kMiB;

}  // namespace

Result<void> StreamedMembers::look_at(Stream& content) {
  const std::string_view head = text_of(TRY(content.peek(kMaxLinkTargetBytes + 1)));
  if (head.size() <= kMaxLinkTargetBytes && head.find('\0') == std::string_view::npos &&
      head.find('\n') == std::string_view::npos &&
      (head.size() <= kShortTextBytes || text_bytes_ < kMaxTextBytes)) {
    text_ = head;
    text_bytes_ += head.size();
  }
  return {};
}

void StreamedMembers::add(uint64_t number, Found found, Selection::Choice choice) {
  entries_.push_back({number, std::move(found), choice, std::exchange(text_, {})});
}

Result<std::deque<StreamedMembers::Entry>> StreamedMembers::finish(
    const std::deque<ZipRecord>& directory) {
  for (Entry& entry : entries_) {
    Facts& facts = entry.found.facts;
    const uint32_t mode = directory.at(entry.number).mode_for(facts.mode);
    if (S_ISLNK(mode) && !S_ISLNK(facts.mode)) {
      if (entry.text.empty()) {
        return fail(Errc::unsupported,
                    "the link {} cannot be read while so large a zip is streamed.\n"
                    "Give the zip as a file.",
                    quote(entry.found.path));
      }
      entry.found.extra = std::move(entry.text);
      facts.size = 0;
    }
    facts.mode = mode;
  }
  return std::exchange(entries_, {});
}

}  // namespace stokefs
