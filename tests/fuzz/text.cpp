// Everything that is read from text: settings, names, and the kernel's tables.
#include "core/text.h"

#include <algorithm>

#include "client/mount_table.h"
#include "core/process.h"
#include "meta/protocol/dataset_name.h"
#include "store/server/identity.h"
#include "tests/fuzz/fuzz.h"
#include "transfer/s3/bucket.h"
#include "transfer/source/overrides.h"
#include "transfer/stage/listing.h"
#include "transport/cluster_file.h"

void stokefs::fuzz(Bytes input) {
  const std::string_view text = text_of(input);
  std::ignore = ClusterFile::parse(text);
  std::ignore = StoreIdentity::parse(text);
  std::ignore = find_mount_in(text, "/mnt");
  std::ignore = shows_fatal_signal(text);
  std::ignore = aws_section(text, "default");
  std::ignore = S3Page::parse(text);
  std::ignore = FileList::parse(text, text.size() % 2 == 0, {});
  for (std::string_view rest = text; Leaf::take(rest);) {
  }
  STOKEFS_CHECK(std::ranges::none_of(quote(text), [](unsigned char c) { return c < ' '; }));

  const std::string_view word = text_of(few(input));
  std::ignore = parse_size(word);
  std::ignore = parse_duration(word);
  std::ignore = S3Address::parse(word);
  std::ignore = Glob::parse(word);
  std::ignore = Overrides().add_modes(word);
  if (const auto address = Address::parse(word)) {
    STOKEFS_CHECK(*Address::parse(address->text()) == *address);
  }
  if (const auto name = VersionName::parse(word)) {
    STOKEFS_CHECK(name->text() == word);
  }
}
