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

Moment next_moment() {
  static Moment last = 0;
  return ++last;
}

void FileHistory::attempt(Content content, Change change) {
  states_.push_back({std::move(content), change, {.from = next_moment()}});
}

void FileHistory::attempt_rename_to(FileHistory& other) {
  other.attempt(latest(), Change::atomic);
  attempt({}, Change::atomic);
  states_.back().new_name = &other;
  states_.back().state_there = other.states_.size() - 1;
}

void FileHistory::acknowledge() {
  acknowledged_ = states_.size() - 1;
  const Moment now = next_moment();
  for (State& state : std::span(states_).first(acknowledged_)) {
    state.period.until = std::min(state.period.until, now);
  }
}

void FileHistory::let_removed_file_stand_in(Moment drained) {
  if (!latest() && states_.size() > 1 && states_[states_.size() - 2].period.until > drained) {
    states_[states_.size() - 2].period.until = UINT64_MAX;
  }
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

// A file that was left unclosed is drained as it is, if it has only grown.
std::vector<FileHistory::Period> FileHistory::periods_of(const Content& seen) const {
  std::vector<Period> periods;
  for (const State& state : states_) {
    if (state.change != Change::unclosed && state.content == seen) {
      periods.push_back(state.period);
    }
  }
  const Content& settled = states_[acknowledged_].content;
  const bool has_only_grown = seen && settled && seen->starts_with(*settled);
  if (!is_settled() && (is_given_up_ || has_only_grown) && may_be_read_as(seen, acknowledged_)) {
    periods.push_back(states_[acknowledged_ + 1].period);
  }
  return periods;
}

size_t FileHistory::first_state_at(Moment moment) const {
  const auto lasts = [&](const State& state) { return state.period.until > moment; };
  return std::ranges::find_if(states_, lasts) - states_.begin();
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

std::string Model::flaw_in_target(const Contents& seen) const {
  for (const auto& [path, content] : seen) {
    const FileHistory& history = files.at(path);
    if (std::ranges::none_of(history.periods_of(content),
                             [&](const auto& period) { return period.until > drained; })) {
      return fmt::format("{} is {}, and should be {}", path, describe(content),
                         history.describe_since(history.first_state_at(drained)));
    }
  }
  return "";
}

// It moves the moment on until each file can be of it.
std::string Model::flaw_in_restore(const Contents& seen) const {
  Moment moment = drained;
  std::string cause = "the last wait";
  for (auto file = seen.begin(); file != seen.end();) {
    const auto& [path, content] = *file++;
    Moment earliest = UINT64_MAX;
    for (const FileHistory::Period& period : files.at(path).periods_of(content)) {
      if (period.until > moment) {
        earliest = std::min(earliest, period.from);
      }
    }
    if (earliest == UINT64_MAX) {
      const FileHistory& history = files.at(path);
      return fmt::format("{} is {}, and to go with {} it should be {}", path, describe(content),
                         cause, history.describe_since(history.first_state_at(moment)));
    }
    if (earliest > moment) {
      moment = earliest;
      cause = path;
      file = seen.begin();
    }
  }
  return "";
}

}  // namespace stokefs::simulation
