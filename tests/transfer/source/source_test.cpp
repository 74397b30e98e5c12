#include "tests/support/support.h"
#include "transfer/s3/bucket.h"
#include "transfer/source/list_reader.h"
#include "transfer/source/overrides.h"
#include "transfer/source/path.h"

namespace stokefs {
namespace {

using namespace std::string_view_literals;

bool includes(std::string_view pattern, std::string_view path, bool is_directory = false) {
  return Selection{.includes = {must(Glob::parse(pattern))}}.choose(path, is_directory) ==
         Selection::Choice::taken;
}

std::vector<std::string_view> paths_in(const FileList& list) {
  std::vector<std::string_view> paths;
  paths.reserve(list.size());
  for (size_t number = 0; number < list.size(); ++number) {
    paths.push_back(list.at(number));
  }
  return paths;
}

uint32_t changed_mode(std::string_view text, uint32_t mode) {
  Overrides overrides;
  must(overrides.add_modes(text));
  Facts facts{.mode = mode};
  overrides.apply(facts);
  return facts.mode & 07777U;
}

}  // namespace

TEST_CASE("a link leaves the tree if it is absolute or ever climbs above the root") {
  CHECK_FALSE(leaves_tree("sibling", 0));
  CHECK_FALSE(leaves_tree("./a/../b", 0));
  CHECK_FALSE(leaves_tree("../../top", 2));
  CHECK(leaves_tree("../../../out", 2));
  CHECK(leaves_tree("../source/back-in", 0));
  CHECK(leaves_tree("/absolute", 5));
}

TEST_CASE("a pattern with no slash matches a name anywhere, and one with a slash from the top") {
  CHECK(includes("*.jpg", "a/b/c.jpg"));
  CHECK(includes("*.jpg", ".hidden.jpg"));
  CHECK(includes("b", "a/b/c.jpg"));
  CHECK(includes("a/*.jpg", "a/c.jpg"));
  CHECK(includes("./a/[b-d]/?.jpg", "a/b/c.jpg"));
  CHECK(includes("a/**/*.jpg", "a/c.jpg"));
  CHECK(includes("a/**/*.jpg", "a/b/b/c.jpg"));
  CHECK(includes("b/", "a/b", true));
  CHECK(includes("b/", "a/b/c"));
  CHECK_FALSE(includes("b/", "a/b"));
  CHECK_FALSE(includes("a/*.jpg", "a/b/c.jpg"));
  CHECK_FALSE(includes("a/*.jpg", "x/a/c.jpg"));
  CHECK_FALSE(includes("/b", "a/b"));
  CHECK_FALSE(includes("*.jpg", "a.jpg.txt"));
  CHECK_FALSE(Glob::parse(""));
  CHECK_FALSE(Glob::parse("./"));
}

TEST_CASE("a list means the same however it was saved") {
  const std::vector<std::string> roots{"/srv/data/", "/srv/c d", "data/"};
  const auto text =
      GENERATE("a/b\nc d\n"sv, "c d\r\n\r\n./a//b\r\n"sv, "\xEF\xBB\xBF./a/b\n \nc d\na/b"sv,
               "a/b\rc d\r"sv, "data/a/b\n/srv/c d"sv, "/srv/data/a/b\n./data/c d\n"sv,
               "\xFF\xFE\x61\0/\0b\0\r\0\n\0c\0 \0d\0"sv);
  CHECK(paths_in(must(FileList::parse(text, false, roots))) == std::vector{"a/b"sv, "c d"sv});
  CHECK(paths_in(must(FileList::parse("./a\nb\0c\r\0"sv, true, roots))) ==
        std::vector{"a\nb"sv, "c\r"sv});
}

TEST_CASE("a list gives the same lines in whatever pieces it arrives") {
  const auto text = GENERATE("a\r\n\r\n\xC3\xA9\n"sv, "\xEF\xBB\xBF\x61\r\r\xC3\xA9"sv,
                             "\xFE\xFF\0a\0\r\0\n\0\n\0\xE9"sv);
  std::vector<std::pair<std::string, size_t>> lines;
  ListReader reader(false, [&](std::string_view line, size_t number) {
    lines.emplace_back(line, number);
    return Result<void>();
  });
  for (size_t i = 0; i < text.size(); ++i) {
    must(reader.add(text.substr(i, 1)));
  }
  must(reader.finish());
  CHECK(lines == decltype(lines){{"a", 1}, {"\xC3\xA9", 3}});
}

TEST_CASE("a list that cannot be right is refused with its line") {
  const auto refusal = [](std::string_view text) {
    return error_of(FileList::parse(text, false, {}));
  };
  CHECK(mentions(refusal("a\n\n../b\n"), "line 3"));
  CHECK(mentions(refusal("/elsewhere\n"), "not within a source"));
  CHECK(mentions(refusal("a\0b\0"sv), "-0"));
  CHECK(mentions(refusal("\r\n"), "names nothing"));
}

TEST_CASE("a listed folder stands for all in it, unless the list spells folders out") {
  CHECK(must(FileList::parse("a\nb/c\n", false, {})).covers("a/x/y"));
  CHECK_FALSE(must(FileList::parse("a\nb/c\n", false, {})).covers("b/d"));
  CHECK_FALSE(must(FileList::parse(".\n./a\n./b\n./b/c\n", false, {})).covers("a/x"));
}

TEST_CASE("modes change as chmod changes them") {
  CHECK(changed_mode("a+rX", S_IFREG | 0600) == 0644);
  CHECK(changed_mode("a+rX", S_IFREG | 0700) == 0755);
  CHECK(changed_mode("a+rX", S_IFDIR | 0600) == 0755);
  CHECK(changed_mode("u=rw,go=", S_IFREG | 04777) == 0600);
  CHECK(changed_mode("go-w+r", S_IFREG | 0622) == 0644);
  CHECK(changed_mode("640", S_IFREG | 0777) == 0640);
  CHECK(changed_mode("640", S_IFDIR | 0777) == 0750);
  CHECK(changed_mode("D700,F444", S_IFDIR) == 0700);
  CHECK(changed_mode("D700,F444", S_IFREG) == 0444);
  CHECK(changed_mode("600", S_IFLNK | 0777) == 0777);
  for (const char* text : {"", "D", "a", "a+q", "888", "17777", "rw"}) {
    CHECK_FALSE(Overrides().add_modes(text));
  }
}

TEST_CASE("an archive's folder is its name without the suffix") {
  CHECK(archive_stem("train/n01.tar") == "train/n01");
  CHECK(archive_stem("a.b.TAR.GZ") == "a.b");
  for (const char* path :
       {"a.gz", "a.npz", "x/.tar", "x/..tar", "...zip", "x/._a.tar", "a.tar/b"}) {
    CHECK(archive_stem(path).empty());
  }
}

TEST_CASE("an AWS file's sections and nested settings are read") {
  const std::string_view text =
      "[default]\r\nregion=one\r\n[profile  two] # note\n# key = no\nKey = a=b\ns3 =\n  "
      "endpoint_url = u\n"
      "region = two\n";
  CHECK(aws_section(text, "default") == AwsSection{{"region", "one"}});
  CHECK(aws_section(text, "profile two") ==
        AwsSection{{"key", "a=b"}, {"s3", ""}, {"s3.endpoint_url", "u"}, {"region", "two"}});
  CHECK_FALSE(aws_section(text, "two"));
}

TEST_CASE("a listing's keys are decoded only if it says that they are encoded") {
  const auto key_in = [](std::string_view more) {
    return must(S3Page::parse(
                    fmt::format("<ListBucketResult>{}<Contents><Key>a+b%2B&amp;</Key><Size>1</Size>"
                                "</Contents></ListBucketResult>",
                                more)))
        .objects.at(0)
        .key;
  };
  CHECK(key_in("") == "a+b%2B&");
  CHECK(key_in("<EncodingType>url</EncodingType>") == "a b+&");
  CHECK_FALSE(S3Page::parse("<html></html>"));
  CHECK_FALSE(
      S3Page::parse("<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>"));
}

}  // namespace stokefs
