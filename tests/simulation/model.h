// What the cluster has been asked and what it has acknowledged, and so what it may show. A change
// that was attempted and not acknowledged may or may not have taken effect. It uses no part of
// StokeFS. Only the thread whose turn it is may use it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace stokefs::simulation {

using Content = std::optional<std::string>;  // None if there is no such file.

std::string describe(const Content& content);

// Puts the model's events in order. Each call gives a later one.
using Moment = uint64_t;
Moment next_moment();

// One name in the volume. It has one writer, which leaves it alone after a change that failed.
class FileHistory {
 public:
  // A reader may see part of a change that is made in place. An unclosed state is one on the way to
  // the next, which is never to be drained.
  enum class Change : uint8_t { atomic, in_place, unclosed };

  struct Period {
    Moment from = 0;
    Moment until = UINT64_MAX;
  };

  void attempt(Content content, Change change);
  void attempt_rename_to(FileHistory& other);
  void acknowledge();

  // Before a file is made under the name. The drain may take the one that has been removed, unless
  // a wait that began after the removal has succeeded.
  void let_removed_file_stand_in(Moment drained);

  // After a call has failed, the writer closes the file with whatever it has.
  void give_up() { is_given_up_ = true; }

  [[nodiscard]] const Content& latest() const { return states_.back().content; }
  [[nodiscard]] bool is_settled() const { return acknowledged_ == states_.size() - 1; }

  // Whoever begins to look now must see this state or a later one.
  [[nodiscard]] size_t acknowledged() const { return acknowledged_; }

  [[nodiscard]] bool may_be_absent(size_t since) const;
  [[nodiscard]] bool may_be_read_as(const Content& seen, size_t since) const;
  [[nodiscard]] std::string describe_since(size_t since) const;

  // When a round could have taken the file as that.
  [[nodiscard]] std::vector<Period> periods_of(const Content& seen) const;
  [[nodiscard]] size_t first_state_at(Moment moment) const;

 private:
  struct State {
    Content content;
    Change change = Change::atomic;
    Period period;  // From its attempt until a later state is acknowledged.

    // After a rename, whoever has the file open goes on to see the changes under its new name.
    const FileHistory* new_name = nullptr;
    size_t state_there = 0;
  };

  void add_readable(size_t since, std::set<const State*>& states) const;
  static bool is_mixture(const std::string& seen, const std::set<const State*>& states);

  std::vector<State> states_{1};
  size_t acknowledged_ = 0;
  bool is_given_up_ = false;
};

// A file to which all mounts add records, each of which is unique.
class RecordHistory {
 public:
  static constexpr size_t kRecordBytes = 16;

  std::string attempt();
  void acknowledge(const std::string& record) { acknowledged_.push_back(record); }
  [[nodiscard]] size_t acknowledged() const { return acknowledged_.size(); }

  // What is wrong with content that was read after so many were acknowledged. Empty if nothing is.
  [[nodiscard]] std::string flaw_in(const std::string& seen, size_t since) const;

 private:
  size_t attempted_ = 0;
  std::vector<std::string> acknowledged_;
};

using FileTree = std::map<std::string, std::string>;  // Contents, by path.

struct DatasetHistory {
  std::vector<FileTree> attempted;
  std::map<uint64_t, size_t> published;  // By version, its place in `attempted`.
  uint64_t removing_below = 0;           // Versions with lower numbers may be gone.
};

struct Model {
  // What is wrong with the files at the target, or in a restore. Empty if nothing is.
  using Contents = std::map<std::string, Content>;
  [[nodiscard]] std::string flaw_in_target(const Contents& seen) const;
  [[nodiscard]] std::string flaw_in_restore(const Contents& seen) const;

  Moment drained = 0;  // When the last wait for the drain that succeeded had begun.
  std::map<std::string, FileHistory> files;
  RecordHistory appended;  // With O_APPEND.
  RecordHistory locked;    // At the offset where the lock's holder found the end.
  DatasetHistory dataset;
};

}  // namespace stokefs::simulation
