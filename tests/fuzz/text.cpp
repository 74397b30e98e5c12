// Everything that is read from text: settings, names, and the kernel's tables.
#include "core/text.h"

#include <algorithm>

#include "fs/fuse/mount_table.h"
#include "fs/host/process.h"
#include "meta/dataset_name.h"
#include "store/identity.h"
#include "tests/fuzz/fuzz.h"
#include "transport/cluster_file.h"

void stokefs::fuzz(Bytes input) {
  const std::string_view text = text_of(input);
  std::ignore = ClusterFile::parse(text);
  std::ignore = StoreIdentity::parse(text);
  std::ignore = find_mount_in(text, "/mnt");
  std::ignore = shows_fatal_signal(text);
  STOKEFS_CHECK(std::ranges::none_of(quote(text), [](unsigned char c) { return c < ' '; }));

  const std::string_view word = text_of(few(input));
  std::ignore = parse_size(word);
  if (const auto address = Address::parse(word)) {
    STOKEFS_CHECK(*Address::parse(address->text()) == *address);
  }
  if (const auto name = VersionName::parse(word)) {
    STOKEFS_CHECK(name->text() == word);
  }
}
