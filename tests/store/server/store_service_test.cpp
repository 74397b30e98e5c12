#include <fcntl.h>

#include "tests/support/local_cluster.h"

namespace stokefs {
namespace {

Result<void> write(LocalCluster& cluster, const Id& store, const Id& blob, size_t length,
                   const Buffer& sealed) {
  return cluster.loop->await<void>([&](auto done) {
    cluster.blobs.write(store, {.blob = blob, .length = static_cast<uint32_t>(length)}, {sealed},
                        Clock::now() + 10s, done);
  });
}

Result<void> write(LocalCluster& cluster, const Id& store, const Id& blob, std::string_view text) {
  return write(cluster, store, blob, text.size(), sealed_copy(blob, text));
}

Result<std::string> read(LocalCluster& cluster, const std::vector<BlobRange>& ranges,
                         Duration patience = 10s) {
  const Buffer data = TRY(cluster.loop->await<Buffer>(
      [&](auto done) { cluster.blobs.read(ranges, Lane::demand, Clock::now() + patience, done); }));
  return std::string(text_of(data.bytes()));
}

void spoil_block(const Path& store_directory, const Id& blob, size_t block) {
  const Fd file =
      must(open_file(store_directory / "blobs" / blob.hex().substr(0, 2) / blob.hex(), O_WRONLY));
  must(write_at(file.get(), bytes_of("spoilt"), kBlobHeaderBytes + (block * kSealedBlockBytes)));
}

}  // namespace

TEST_CASE("copies that are damaged in different blocks still make a whole") {
  LocalCluster cluster;
  const std::vector stores{cluster.add_store(), cluster.add_store()};
  const Id blob = Id::random();
  const std::string content = pattern(9 * kBlockBytes);
  for (size_t i = 0; i < 2; ++i) {
    must(write(cluster, stores[i], blob, content));
    for (size_t block = i; block < 9; block += 2) {
      spoil_block(cluster.store_directory(i), blob, block);
    }
  }
  const std::vector<BlobRange> ranges{{holders_of(stores), blob, 100, 30'000},
                                      {holders_of(stores), blob, 5000, 10}};
  CHECK((must(read(cluster, ranges)) == content.substr(100, 30'000) + content.substr(5000, 10)));
  spoil_block(cluster.store_directory(1), blob, 4);
  CHECK(mentions(error_of(read(cluster, ranges)), "block 4"));
}

TEST_CASE("a store refuses to land a read over TCP") {
  LocalCluster cluster;
  const Id store = cluster.add_store();
  const wire::ReadRequestData request{
      .store = store, .ranges = {{.blob = Id::random(), .count = 1}}, .landings = {{.length = 1}}};
  const auto reply = cluster.loop->await<Reply<wire::ReadReplyData>>([&](auto done) {
    cluster.blobs.link(store).call(Lane::demand, store_rpc::kRead, request, 0, Clock::now() + 10s,
                                   done);
  });
  CHECK(mentions(error_of(reply), "landings need RDMA"));
}

TEST_CASE("a read finds a blob that has moved, and corrects its hint") {
  LocalCluster cluster;
  const std::vector stores{cluster.add_store(), cluster.add_store()};
  const Id upload = Id::random();
  const Id blob = Id::random();
  must(cluster.ask(meta_rpc::kBeginUpload, {.id = upload, .name = "set"}));
  const std::vector<Id> placed =
      must(cluster.ask(meta_rpc::kAllocate,
                       {.upload = upload, .blobs = {{.id = blob, .stored_bytes = stored_size(5)}}}))
          .blobs.at(0)
          .stores;
  must(write(cluster, placed.at(0), blob, "moved"));
  const Id other = stores.at(stores[0] == placed[0] ? 1 : 0);
  const Holders hint = holders_of({GENERATE(true, false) ? other : Id::random()});
  CHECK(must(read(cluster, {{hint, blob, 0, 5}})) == "moved");
  CHECK(*hint == placed);
}

TEST_CASE("ranges from several stores come back joined, however many there are") {
  LocalCluster cluster;
  const std::array stores{cluster.add_store(), cluster.add_store()};
  const std::array blobs{Id::random(), Id::random()};
  const std::array contents{pattern(kMaxBlobBytes, 1), pattern(10'000, 2)};
  std::vector<BlobRange> ranges;
  std::string expected;
  for (size_t i = 0; i < 2; ++i) {
    must(write(cluster, stores.at(i), blobs.at(i), contents.at(i)));
  }
  for (uint32_t i = 0; i < 700; ++i) {
    const size_t which = i % 2;
    const uint32_t length = i % 100 == 0 ? 4'000'000 : 1 + i;
    ranges.push_back({holders_of({stores.at(which)}), blobs.at(which), 13 * i, length});
    expected += contents.at(which).substr(size_t{13} * i, length);
  }
  CHECK((must(read(cluster, ranges)) == expected));
  CHECK(cluster.blobs.counts().bytes < kMaxBlobBytes + 10'000);  // What overlaps comes once.

  // Too far apart to be gathered, and too many for one request.
  ranges.clear();
  expected.clear();
  for (uint32_t offset = 0; offset < kMaxBlobBytes; offset += 3 * kBlockBytes) {
    ranges.push_back({holders_of({stores.front()}), blobs.front(), offset, 100});
    expected += contents.front().substr(offset, 100);
  }
  CHECK((must(read(cluster, ranges)) == expected));
}

TEST_CASE("a blob that was damaged on the way is not stored") {
  LocalCluster cluster;
  const Id store = cluster.add_store();
  const Id blob = Id::random();
  const Buffer sealed = sealed_copy(blob, "content");
  CHECK(error_of(write(cluster, store, blob, 5000, sealed)).code == Errc::invalid);
  sealed.bytes()[3] ^= 1U;
  CHECK(error_of(write(cluster, store, blob, 7, sealed)).code == Errc::damaged);
  CHECK(error_of(read(cluster, {{holders_of({store}), blob, 0, 7}})).code == Errc::not_found);
}

TEST_CASE("reading past a blob's end fails, and gives no zeros") {
  LocalCluster cluster;
  const Id store = cluster.add_store();
  const Id blob = Id::random();
  must(write(cluster, store, blob, "content"));
  CHECK(error_of(read(cluster, {{holders_of({store}), blob, 100'000, 7}})).code == Errc::damaged);
}

TEST_CASE("a full store refuses a new blob, and counts a repeated one once") {
  LocalCluster cluster;
  const Id store = cluster.add_store(stored_size(7));
  const Id blob = Id::random();
  must(write(cluster, store, blob, "content"));
  must(write(cluster, store, blob, "content"));
  CHECK(error_of(write(cluster, store, Id::random(), "content")).code == Errc::no_space);
}

TEST_CASE("a store that has taken another's address does not answer for it") {
  LocalCluster cluster;
  cluster.add_store();
  const Id gone = Id::random();
  cluster.blobs.set_addresses(
      {{.id = gone, .address = cluster.stores[0]->address().text(), .up = true}});
  CHECK(mentions(error_of(read(cluster, {{holders_of({gone}), Id::random(), 0, 1}}, 500ms)),
                 "another store"));
}

TEST_CASE(
    "a store deletes what it is told to, keeps what is merely unknown, and refuses a late write") {
  LocalCluster cluster;
  const Id store = cluster.add_store();
  const Id unknown = Id::random();
  const Id doomed = Id::random();
  const Id upload = Id::random();
  must(cluster.ask(meta_rpc::kBeginUpload, {.id = upload, .name = "set"}));
  must(cluster.ask(meta_rpc::kAllocate,
                   {.upload = upload, .blobs = {{.id = doomed, .stored_bytes = stored_size(6)}}}));
  must(write(cluster, store, unknown, "unknown"));
  must(write(cluster, store, doomed, "doomed"));
  must(cluster.ask(meta_rpc::kAbortUpload, {.version = upload}));
  run_until(*cluster.loop, [&] { return !read(cluster, {{holders_of({store}), doomed, 0, 6}}); });
  CHECK(error_of(write(cluster, store, doomed, "doomed")).code == Errc::stale);
  CHECK(error_of(read(cluster, {{holders_of({store}), doomed, 0, 6}})).code == Errc::not_found);
  CHECK(must(read(cluster, {{holders_of({store}), unknown, 0, 7}})) == "unknown");
}

}  // namespace stokefs
