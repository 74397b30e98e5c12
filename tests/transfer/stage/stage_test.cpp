#include <algorithm>

#include "tests/support/property.h"
#include "transfer/stage/ledger.h"
#include "transfer/stage/sorter.h"

namespace stokefs {
namespace {

ChunkNote note_of(std::string_view path, uint64_t stamp, std::string_view bytes,
                  uint32_t offset = 0) {
  return {FileChunks::key_of(path), hash_of(bytes_of(bytes)), stamp, offset,
          static_cast<uint32_t>(bytes.size())};
}

Id load_blob(Ledger& ledger, const std::vector<ChunkNote>& notes, bool may_go = false) {
  wire::ReceiptData receipt{.blob = Id::random()};
  for (const ChunkNote& note : notes) {
    append_note(receipt.notes, note);
  }
  must(ledger.load(receipt, may_go));
  return receipt.blob;
}

Id blob_with(const Ledger& ledger, const ChunkNote& note) {
  return ledger.find(note).value_or(Ledger::Place()).blob;
}

}  // namespace

TEST_CASE("records come back sorted, each time, however little memory the sorter has") {
  for_all([](std::vector<std::string> records) {
    Sorter sorter(std::less<>{}, any_between(1, 2000));
    std::erase(records, "");
    for (const std::string& record : records) {
      must(sorter.add(record));
    }
    std::ranges::sort(records);
    for (int pass = 0; pass < 2; ++pass) {
      Sorter::Cursor cursor = must(sorter.read());
      for (const std::string& record : records) {
        RC_ASSERT(std::string(must(cursor.next())) == record);
      }
      RC_ASSERT(must(cursor.next()).empty() && must(cursor.next()).empty());
    }
  });
}

TEST_CASE("of a file that was read twice with one stamp, the later bytes stand") {
  Ledger ledger;
  const std::vector earlier{note_of("a", 1, "a"), note_of("b", 1, "old", 1)};
  const std::vector later{note_of("b", 1, "new")};
  const Id first = Id::random();
  const Id second = Id::random();
  must(ledger.add(first, earlier));
  must(ledger.add(second, later));
  CHECK(blob_with(ledger, earlier[0]) == first);
  CHECK(blob_with(ledger, earlier[1]) == second);
}

TEST_CASE("a ledger finds the latest of each chunk in any order, however few are fresh") {
  for_all([](const std::vector<std::vector<uint8_t>>& blobs) {
    Ledger ledger(any_between(1, 50));
    std::map<uint8_t, Id> latest;
    for (const std::vector<uint8_t>& names : blobs) {
      const Id blob = Id::random();
      std::vector<ChunkNote> notes;
      for (const uint8_t name : names) {
        notes.push_back(note_of(std::to_string(name), 1, "bytes"));
        latest[name] = blob;
      }
      must(ledger.add(blob, notes));
      if (any_between(1, 10) == 1) {
        ledger.settle();
      }
    }
    ledger.settle();
    for (const auto& [name, blob] : latest) {
      RC_ASSERT(blob_with(ledger, note_of(std::to_string(name), 1, "bytes")) == blob);
    }
    RC_ASSERT(!ledger.may_have(note_of("absent", 1, "bytes")));
  });
}

TEST_CASE("a chunk is claimed by its stamp, or with another stamp by its bytes") {
  Ledger ledger;
  const Id blob = load_blob(ledger, {note_of("a", 1, "one"), note_of("b", 1, "two", 3)});
  CHECK_FALSE(ledger.find(note_of("a", 1, "one")));
  CHECK(ledger.claim_by_stamp(note_of("a", 1, "???")));
  CHECK_FALSE(ledger.claim_by_stamp(note_of("b", 2, "two")));
  CHECK_FALSE(ledger.claim_by_hash(note_of("b", 2, "TWO")));
  CHECK_FALSE(ledger.claim_by_hash(note_of("c", 2, "two")));
  CHECK(ledger.claim_by_hash(note_of("b", 2, "two")));
  CHECK(blob_with(ledger, note_of("b", 2, "two")) == blob);

  const auto restamped = ledger.take_restamped();
  REQUIRE(restamped.size() == 1);
  const auto notes = must(parse_notes(restamped.front().notes));
  REQUIRE(notes.size() == 1);
  CHECK((notes.front().stamp == 2 && notes.front().offset == 3));
  CHECK(ledger.take_restamped().empty());
}

TEST_CASE("a stamp that has been seen with different bytes is not trusted") {
  Ledger ledger;
  load_blob(ledger, {note_of("a", 1, "old")});
  const Id later = load_blob(ledger, {note_of("a", 1, "new")});
  CHECK_FALSE(ledger.claim_by_stamp(note_of("a", 1, "???")));
  CHECK(ledger.claim_by_hash(note_of("a", 1, "new")));
  CHECK(blob_with(ledger, note_of("a", 1, "???")) == later);
}

TEST_CASE("two files of one path can claim the same chunk") {
  Ledger ledger;
  const Id blob = load_blob(ledger, {note_of("a", 1, "same")});
  CHECK(ledger.claim_by_hash(note_of("a", 2, "same")));
  CHECK(ledger.claim_by_hash(note_of("a", 3, "same")));
  CHECK(blob_with(ledger, note_of("a", 2, "same")) == blob);
  CHECK(blob_with(ledger, note_of("a", 3, "same")) == blob);
}

TEST_CASE("a blob that has been let go is never claimed, and a claimed one is never let go") {
  Ledger ledger;
  const Id spare = load_blob(ledger, {note_of("a", 1, "one")}, true);
  load_blob(ledger, {note_of("b", 1, "two")}, true);
  load_blob(ledger, {note_of("c", 1, "three")}, false);
  CHECK(ledger.claim_by_stamp(note_of("b", 1, "two")));
  CHECK(ledger.forget_unclaimed_that_may_go() == std::vector{spare});
  CHECK_FALSE(ledger.claim_by_stamp(note_of("a", 1, "one")));
  CHECK_FALSE(ledger.claim_by_hash(note_of("a", 1, "one")));
  CHECK(ledger.claim_by_stamp(note_of("c", 1, "three")));
}

}  // namespace stokefs
