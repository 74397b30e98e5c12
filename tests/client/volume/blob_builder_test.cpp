#include "client/volume/blob_builder.h"

#include "tests/support/support.h"

namespace stokefs::scratch {

TEST_CASE("a renamed blob is sealed as if it had always had that id") {
  std::string data(kMaxBlobBytes, '\0');
  for (size_t i = 0; i < data.size(); ++i) {
    data[i] = static_cast<char>(i * i / 4099);
  }
  BlobBuilder blob;
  blob.add(0, bytes_of(data).first(5000));
  blob.add(kGiB, bytes_of(data).subspan(5000));
  const Id id = Id::random();
  blob.rename(id);

  std::string sealed;
  for (const Buffer& chunk : blob.seal()) {
    sealed += text_of(chunk.bytes());
  }
  const bool is_same = sealed == text_of(sealed_copy(id, 0, bytes_of(data)).bytes());
  CHECK(is_same);
  CHECK(blob.id() == id);
  CHECK(std::ranges::count(blob.extents(), id, &ExtentData::blob) == 2);
}

}  // namespace stokefs::scratch
