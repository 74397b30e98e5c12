// The record at a target as a whole: a chain of files, each with the entries of some rounds.
#pragma once

#include "transfer/drain/target.h"

namespace stokefs::drain {

// The newest commit. Its number is 0 if the target has no record.
struct Head {
  HeaderData header;
  std::set<std::string> announced;
  bool lacks_files = false;  // Of its chain. The next round must then stand alone.
};

class RecordLog {
 public:
  explicit RecordLog(Target& target) : target_(target) {}

  // Changes nothing.
  Result<HeaderData> peek();

  // Finishes the newest round, if its drainer has not.
  Result<Head> recover();

  Result<bool> lacks_files(const HeaderData& head);

  // As the head's round has left them. Some from before `after` may be among them.
  Result<Entries> read_entries(const HeaderData& head, uint64_t after = 0);

  // Errc::conflict if another has taken its number. A round is also finished, and loses its steps.
  Result<void> commit(Record& record);

  // Joins the newest files, so that the chain stays short and a round's cost follows its size. Only
  // for the head's author, once its mirrors show the round.
  Result<void> compact(const HeaderData& head);

 private:
  Result<Head> try_to_recover();
  Result<Record> read(const RecordFile& file);
  Result<HeaderData> read_header(const RecordFile& file);
  Result<Entries> read_entries(std::span<const RecordFile> chain);
  Result<void> write_finished(const Record& record);
  Result<void> finish(Record& record);

  Target& target_;
};

}  // namespace stokefs::drain
