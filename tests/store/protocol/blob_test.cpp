#include "store/protocol/blob.h"

#include "core/checksum.h"
#include "store/server/identity.h"
#include "tests/support/property.h"

namespace stokefs {

constexpr Id kBlob{3, 4};

TEST_CASE("any range of a sealed blob comes back, unsealed where it lies") {
  for_all([] {
    const std::string content = pattern(any_between(1, 6 * kBlockBytes));
    const size_t offset = any_between(0, content.size());
    const size_t length = any_between(1, content.size() - offset + 1);
    const Buffer sealed = sealed_copy(kBlob, content);
    const MutableBytes blocks = sealed.bytes().subspan(offset / kBlockBytes * kSealedBlockBytes);
    RC_ASSERT(unseal_blocks(kBlob, offset, blocks, blocks.first(length)) == length);
    RC_ASSERT(text_of(blocks.first(length)) == content.substr(offset, length));
  });
}

TEST_CASE("a flipped bit anywhere in a sealed blob is caught") {
  for_all([] {
    const size_t length = any_between(1, 3 * kBlockBytes);
    const Buffer sealed = sealed_copy(kBlob, pattern(length));
    const size_t place = any_between(0, sealed.size());
    sealed.bytes()[place] ^= static_cast<uint8_t>(1U << any_between(0, 8));
    RC_ASSERT(unseal_blocks(kBlob, 0, sealed.bytes(), Buffer(length).bytes()) ==
              place / kSealedBlockBytes * kBlockBytes);
  });
}

TEST_CASE("blocks that are split into a range and the rest are sound until a bit flips") {
  for_all([] {
    const std::string content = pattern(any_between(1, 4 * kBlockBytes));
    const size_t offset = any_between(0, content.size());
    const size_t length = any_between(1, content.size() - offset + 1);
    const size_t skip = offset % kBlockBytes;
    std::array<std::vector<Buffer>, 2> parts;
    split_blocks(sealed_copy(kBlob, content)
                     .slice(offset / kBlockBytes * kSealedBlockBytes, sealed_size(skip + length)),
                 skip, length, parts[0], parts[1]);
    std::array<std::string, 2> joined;
    for (size_t i = 0; i < 2; ++i) {
      for (const Buffer& part : parts.at(i)) {
        joined.at(i) += text_of(part.bytes());
      }
    }
    RC_ASSERT(joined[0] == content.substr(offset, length));
    RC_ASSERT(are_sound_parts(kBlob, offset, bytes_of(joined[0]), bytes_of(joined[1])));
    RC_ASSERT(!are_sound_parts(kBlob, offset, bytes_of(joined[0]), bytes_of(joined[1]).subspan(1)));
    std::string& spoilt = joined.at(any_between(0, 2));
    spoilt[any_between(0, spoilt.size())] ^= 1;
    RC_ASSERT(!are_sound_parts(kBlob, offset, bytes_of(joined[0]), bytes_of(joined[1])));
  });
}

TEST_CASE("an intact block from another place, or a block of zeros, is caught") {
  const Buffer sealed = sealed_copy(kBlob, std::string(kBlockBytes, '\0'));
  must(check_blocks(kBlob, 0, sealed.bytes()));
  CHECK_FALSE(check_blocks(kBlob, 1, sealed.bytes()));
  CHECK_FALSE(check_blocks({3, 5}, 0, sealed.bytes()));
  CHECK_FALSE(check_blocks(kBlob, 0, bytes_of(std::string(kSealedBlockBytes, '\0'))));
}

TEST_CASE("a blob's header tells damage from a newer format") {
  const Buffer page = BlobHeader{.blob = kBlob, .owner = {5, 6}, .length = 77}.page();
  const BlobHeader header = must(BlobHeader::parse(page.bytes()));
  CHECK((header.blob == kBlob && header.owner == Id{5, 6} && header.length == 77));
  page.bytes()[8] = 2;
  CHECK(error_of(BlobHeader::parse(page.bytes())).code == Errc::damaged);
  copy_bytes(memory_of(crc32c(page.bytes().subspan(8))), page.bytes().subspan(4));
  CHECK(mentions(error_of(BlobHeader::parse(page.bytes())), "format 2"));
}

TEST_CASE("a store never takes a new identity over old blobs") {
  const TempDir folder;
  const Id store = must(StoreIdentity::load(folder.path())).store;
  CHECK(must(StoreIdentity::load(folder.path())).store == store);
  folder.write(kIdentityName, "format 2\n");
  CHECK(mentions(error_of(StoreIdentity::load(folder.path())), "format 2"));
  folder.write(kIdentityName, "");
  CHECK(error_of(StoreIdentity::load(folder.path())).code == Errc::damaged);
  std::filesystem::remove(folder.path() / kIdentityName);
  folder.write("blobs/00/something", "");
  CHECK(error_of(StoreIdentity::load(folder.path())).code == Errc::conflict);
}

}  // namespace stokefs
