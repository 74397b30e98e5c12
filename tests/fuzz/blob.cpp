#include "store/protocol/blob.h"

#include "tests/fuzz/fuzz.h"

void stokefs::fuzz(Bytes input) {
  std::ignore = BlobHeader::parse(input);
  const BlobHeader header{.blob = {1, 2}, .length = static_cast<uint32_t>(input.size())};
  const Buffer page = header.page();
  mutate(page.bytes(), few(input));
  if (const auto parsed = BlobHeader::parse(page.bytes())) {
    STOKEFS_CHECK(parsed->blob == header.blob && parsed->length == header.length);
  }
  if (input.empty()) {
    return;
  }
  const Buffer sealed(sealed_size(input.size()));
  copy_bytes(input, sealed.bytes());
  seal_blocks(header.blob, sealed.bytes(), input.size());
  mutate(sealed.bytes(), few(input));
  const size_t offset = input[0] % input.size();
  const Buffer plain(input.size() - offset);
  const size_t sound = unseal_blocks(header.blob, offset, sealed.bytes(), plain.bytes());
  STOKEFS_CHECK(text_of(plain.bytes().first(sound)) == text_of(input.subspan(offset, sound)));
}
