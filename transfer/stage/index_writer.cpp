#include "transfer/stage/index_writer.h"

#include "transfer/source/holes.h"

namespace stokefs {
namespace {

Id hash_of_zeros(size_t length) {
  const auto hash = [](size_t count) { return hash_of(std::vector<uint8_t>(count)); };
  static const Id of_whole_chunk = hash(kChunkBytes);
  return length == kChunkBytes ? of_whole_chunk : hash(length);
}

class IndexWriter {
 public:
  IndexWriter(Tree& tree, Intake& intake, const Ledger& ledger, const Id& version,
              const PutSegment& put)
      : tree_(tree),
        intake_(intake),
        ledger_(ledger),
        put_(put),
        builder_(version),
        blobs_(&intake.listing().arena()) {}

  Result<WrittenIndex> run() {
    TRY(tree_.walk(std::bind_front(&IndexWriter::add, this)));
    TRY(finish_segment());
    return WrittenIndex{builder_.starts(), std::move(blobs_), digest_.result(),
                        attributes_.result(), has_xattrs_};
  }

 private:
  Result<void> finish_segment() {
    const auto number = static_cast<uint32_t>(builder_.starts().size());
    return put_(number, builder_.finish());
  }

  Result<void> add(const TreeEntry& entry) {
    if (builder_.full()) {
      TRY(finish_segment());
    }
    const NewEntry& indexed = entry.indexed;
    const FileChunks file = entry.settled.chunks();
    builder_.add(indexed);
    digest_.add(entry.settled.found.path)
        .add(indexed.mode & S_IFMT)
        .add(file.size)
        .add(indexed.link_target);
    attributes_.add(indexed.mode).add(indexed.uid).add(indexed.gid).add(indexed.inode);
    if (!indexed.xattrs.empty()) {
      attributes_.add(indexed.xattrs);
      has_xattrs_ = true;
    }
    if (!entry.settled.found.holes.empty()) {
      attributes_.add(entry.settled.found.holes);
    }
    if (!S_ISDIR(indexed.mode)) {
      attributes_.add(indexed.mtime.tv_sec).add(indexed.mtime.tv_nsec);
    }
    for (uint64_t number = 0; number < file.count(); ++number) {
      const Ledger::Place place = TRY(place_of(entry.settled, number));
      digest_.add(place.hash);
      if (entry.has_data && place.blob.empty()) {
        builder_.add_hole(file.at(number).length);
      } else if (entry.has_data) {
        builder_.add_data(place.blob, place.offset, file.at(number).length);
        blobs_.insert(place.blob);
      }
      for (const Settled& twin : entry.twins) {
        const Id hash = place.hash.empty() ? TRY(hash_of_twin(entry.settled, number)) : place.hash;
        if (TRY(hash_of_twin(twin, number)) != hash) {
          return tree_.disagreement(entry.settled.found, twin.found);
        }
      }
    }
    return {};
  }

  [[nodiscard]] Result<Ledger::Place> place_of(const Settled& file, uint64_t number) const {
    if (is_hole(file.found.holes, number)) {
      return Ledger::Place{.hash = hash_of_zeros(file.chunks().at(number).length)};
    }
    const auto place = ledger_.find(file.chunks().at(number));
    if (!place) {
      return fail(Errc::io, "the stores lack a part of {}.\nRun the command again.",
                  intake_.shown(file.found.facts.origin, file.found.path));
    }
    return *place;
  }

  [[nodiscard]] Result<Id> hash_of_twin(const Settled& twin, uint64_t number) const {
    if (twin.found.facts.is(Facts::unpacked) || is_hole(twin.found.holes, number)) {
      return TRY(place_of(twin, number)).hash;
    }
    const Buffer bytes(twin.chunks().at(number).length);
    TRY(reader_of(intake_.source_of(twin.found.facts), twin.found)(number * kChunkBytes,
                                                                   bytes.bytes()));
    return hash_of(bytes.bytes());
  }

  Tree& tree_;
  const Intake& intake_;
  const Ledger& ledger_;
  const PutSegment& put_;
  SegmentBuilder builder_;
  std::pmr::set<Id> blobs_;
  Hasher digest_;
  Hasher attributes_;
  bool has_xattrs_ = false;
};

}  // namespace

Result<WrittenIndex> write_index(Tree& tree, Intake& intake, const Ledger& ledger,
                                 const Id& version, const PutSegment& put) {
  return IndexWriter(tree, intake, ledger, version, put).run();
}

}  // namespace stokefs
