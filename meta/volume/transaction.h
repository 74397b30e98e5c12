// One operation's view of a volume's records, with its own changes laid over them. Nothing is
// stored until the transaction is applied, so a failed operation leaves no trace.
#pragma once

#include <map>

#include "meta/database/database.h"
#include "meta/protocol/volume_protocol.h"

namespace stokefs::scratch {

// The kinds of records in a volume. docs/formats.md lists their keys.
enum class Part : char {
  xattr = 'a',
  stand_in = 'b',
  change = 'd',
  mirrored_folder = 'f',
  subfolders = 'h',
  inode = 'i',
  kept_blob = 'k',
  locks = 'l',
  mirror = 'm',
  entry = 'n',
  listed = 'o',
  name = 'p',
  extent_of_blob = 'r',
  shadow = 's',
  compaction = 't',
  blob_use = 'u',
  unclosed = 'w',
  extent = 'x',
  orphan = 'z',
};

// The number in a key's first eight bytes.
uint64_t number_in(std::string_view key);

// What an operation does, as far as that shows whether a checkpoint is being saved.
struct Activity {
  uint64_t folder = 0;      // In which a name comes or goes.
  uint64_t new_folder = 0;  // Made there.
  uint64_t file = 0;        // Made there, written or closed.
  uint64_t bytes = 0;
  bool writes = false;    // The file's content changes,
  bool closes = false;    // and needs no more to be of use.
  bool destroys = false;  // A name or finished content goes,
  bool removes = false;   // and nothing takes its place.
};

class Transaction {
 public:
  struct Record {
    std::string rest;  // Of its key, after the prefix.
    std::string value;
  };

  Transaction(const Database& database, VolumeData record)
      : volume(std::move(record)),
        stamp(volume.clock + 1),
        seen(volume.begun),
        database_(&database) {}

  // Of numbers, ids and text. Numbers sort by value.
  template <class... Pieces>
  [[nodiscard]] std::string key(Part part, const Pieces&... pieces) const {
    std::string text = key_of(Table::scratch, volume.id) + static_cast<char>(part);
    (append(text, pieces), ...);
    return text;
  }

  template <class Piece>
  static std::string rest_of(const Piece& piece) {
    std::string text;
    append(text, piece);
    return text;
  }

  [[nodiscard]] Result<std::optional<std::string>> get(const std::string& key) const;

  template <class Data>
  [[nodiscard]] Result<std::optional<Data>> find(const std::string& key) const {
    const auto value = TRY(get(key));
    return value ? Result(std::optional(TRY(decode<Data>(*value)))) : std::optional<Data>();
  }

  // The first record with the prefix whose rest follows `after`.
  [[nodiscard]] Result<std::optional<Record>> next(const std::string& prefix,
                                                   std::string_view after = {}) const;

  // Visits up to `limit` of those, and may change any record meanwhile. Says if it saw them all.
  Result<bool> each(const std::string& prefix, const std::function<Result<void>(Record&)>& visit,
                    size_t limit = SIZE_MAX, std::string after = {}) const;

  void put(const std::string& key, std::string value) { changes_[key] = std::move(value); }
  void erase(const std::string& key) { changes_[key].reset(); }

  // Errc::stale if there is none.
  [[nodiscard]] Result<InodeData> inode(uint64_t number) const;
  void save(InodeData& inode);
  void note(const InodeData& inode);  // Among the `directories`, if it is one.
  Result<void> erase_xattrs(const InodeData& inode);

  [[nodiscard]] bool is_empty() const { return changes_.empty() && !changes_volume; }

  // Adds the volume's own record, with its clock advanced.
  void move_into(Batch& batch);

  VolumeData volume;
  uint64_t stamp;
  uint64_t seen;  // No round has seen, or is set to see, a later stamp.
  Time now = time_now();
  Id session;

  std::vector<Id> adopted_blobs;  // From the session.
  std::vector<Id> dead_blobs;
  std::vector<Id> freed_blobs;                         // Which no view shows either.
  std::vector<std::pair<uint64_t, Duration>> orphans;  // New ones, and how long each must stay.
  std::vector<uint64_t> named_orphans;
  std::map<uint64_t, std::optional<UnclosedData>> unclosed;  // Those records that it changes.
  std::map<uint64_t, InodeData> directories;  // Shown or changed. One that is erased has no links.
  std::map<uint64_t, uint64_t> changed_before;  // Their stamps without this transaction.
  Activity activity;
  bool adds_compaction = false;
  bool overtakes_close = false;  // It writes to a file whose close elsewhere is not yet confirmed.
  bool changes_volume = false;   // Even if no other record.

 private:
  struct ReadAhead;

  [[nodiscard]] Result<std::optional<Record>> next(const std::string& prefix,
                                                   std::string_view after, ReadAhead& ahead) const;
  static void append(std::string& key, uint64_t number);
  static void append(std::string& key, const Id& id) { key.append(text_of(memory_of(id))); }
  static void append(std::string& key, std::string_view text) { key.append(text); }

  const Database* database_;
  std::map<std::string, std::optional<std::string>> changes_;
};

}  // namespace stokefs::scratch
