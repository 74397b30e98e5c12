#include "tests/simulation/model.h"

#include <fmt/core.h>

#include <algorithm>

#include <span>

#include "core/checksum.h"
#include "core/text.h"

namespace stokefs::simulation {

std::string describe(const Content& content) {
  if (!content) {
    return "no file";
  }
  return fmt::format("{} bytes with CRC {:08x}", content->size(), crc32c(bytes_of(*content)));
}

void FileHistory::attempt_rename_to(FileHistory& other) {
  other.attempt(latest(), Change::atomic);
  states_.push_back({.new_name = &other, .state_there = other.states_.size() - 1});
}

void FileHistory::add_readable(size_t since, std::set<const State*>& states) const {
  for (const State& state : std::span(states_).subspan(since)) {
    if (states.insert(&state).second && state.new_name != nullptr && &state != &states_[since]) {
      state.new_name->add_readable(state.state_there, states);
    }
  }
}

bool FileHistory::may_be_absent(size_t since) const {
  return std::ranges::any_of(std::span(states_).subspan(since),
                             [](const State& state) { return !state.content; });
}

// Each byte is that of some state, in which all beyond the end counts as zero.
bool FileHistory::is_mixture(const std::string& seen, const std::set<const State*>& states) {
  std::vector<std::string_view> contents;
  for (const State* state : states) {
    if (const Content& content = state->content) {
      contents.emplace_back(*content);
    }
  }
  if (contents.empty()) {
    return false;
  }
  const auto [shortest, longest] = std::ranges::minmax(contents, {}, &std::string_view::size);
  if (seen.size() < shortest.size() || seen.size() > longest.size()) {
    return false;
  }
  for (size_t at = 0; at < seen.size(); ++at) {
    if (std::ranges::none_of(contents, [&](std::string_view content) {
          return seen[at] == (at < content.size() ? content[at] : '\0');
        })) {
      return false;
    }
  }
  return true;
}

bool FileHistory::may_be_read_as(const Content& seen, size_t since) const {
  std::set<const State*> states;
  add_readable(since, states);
  bool was_changed_in_place = false;
  for (const State* state : states) {
    if (state->content == seen) {
      return true;
    }
    was_changed_in_place |= state != &states_[since] && state->change != Change::atomic;
  }
  return seen && was_changed_in_place && is_mixture(*seen, states);
}

// While a new file under a removed one's name is unclosed, the drain may take the removed one.
void FileHistory::note_drained(size_t since) {
  const auto later = std::span(states_).subspan(since);
  if (!later.front().content && std::ranges::count(later, Change::unclosed, &State::change) > 0) {
    while (since > 0 && !(states_[since].is_acknowledged && states_[since].content)) {
      --since;
    }
  }
  drained_ = std::max(drained_, since);
}

// A file that was left unclosed is drained as it is, if it has only grown.
bool FileHistory::may_be_drained_as(const Content& seen) const {
  if (std::ranges::any_of(std::span(states_).subspan(drained_), [&](const State& state) {
        return state.change != Change::unclosed && state.content == seen;
      })) {
    return true;
  }
  const Content& settled = states_[acknowledged_].content;
  const bool has_only_grown = seen && settled && seen->starts_with(*settled);
  return (is_given_up_ || has_only_grown) && may_be_read_as(seen, acknowledged_);
}

std::string FileHistory::describe_since(size_t since) const {
  std::string text;
  for (const State& state : std::span(states_).subspan(since)) {
    text += (text.empty() ? "" : ", or ") + describe(state.content);
  }
  return text;
}

std::string RecordHistory::attempt() {
  return fmt::format("{:0{}}", attempted_++, kRecordBytes);
}

std::string RecordHistory::flaw_in(const std::string& seen, size_t since) const {
  std::set<std::string> records;
  for (size_t at = 0; at < seen.size(); at += kRecordBytes) {
    const std::string record = seen.substr(at, kRecordBytes);
    if (record.size() < kRecordBytes ||
        parse_number<size_t>(record).value_or(attempted_) >= attempted_) {
      return fmt::format("has wrong bytes at {}", at);
    }
    if (!records.insert(record).second) {
      return fmt::format("has the record {} twice", record);
    }
  }
  for (const std::string& record : std::span(acknowledged_).first(since)) {
    if (!records.contains(record)) {
      return fmt::format("has lost the record {}", record);
    }
  }
  return {};
}

}  // namespace stokefs::simulation
