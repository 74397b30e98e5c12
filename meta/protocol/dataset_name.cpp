#include "meta/protocol/dataset_name.h"

#include <algorithm>

#include "core/text.h"
#include "meta/protocol/protocol_generated.h"

namespace stokefs {

Result<void> check_dataset_name(std::string_view name, std::string_view noun) {
  const auto starts = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';
  };
  const auto continues = [&](char c) { return starts(c) || c == '.' || c == '-'; };
  if (name.empty() || name.size() > kMaxDatasetNameBytes || !starts(name.front()) ||
      !std::ranges::all_of(name, continues)) {
    return fail(Errc::invalid,
                "{} is not a valid {} name.\n"
                "Use up to {} letters, digits and \"_.-\", and do not begin with \".\" or \"-\".",
                quote(name), noun, kMaxDatasetNameBytes);
  }
  return {};
}

Result<void> check_name_or_prefix(std::string_view text) {
  const std::string_view name = text.substr(0, text.size() - (text.ends_with('*') ? 1 : 0));
  if (name.find('*') != std::string_view::npos) {
    return fail(Errc::invalid, "{} has a star before its end.\nWrite a prefix as in alice-*.",
                quote(text));
  }
  return text == "*" ? Result<void>() : check_dataset_name(name);
}

std::string label_of(const wire::VersionInfoData& version) {
  return fmt::format("{}@{}", version.name, version.number);
}

Result<VersionName> VersionName::parse(std::string_view text) {
  const size_t at = text.find('@');
  VersionName parsed{.name = std::string(text.substr(0, at))};
  TRY(check_dataset_name(parsed.name));
  if (at != std::string_view::npos) {
    parsed.number = parse_number<uint64_t>(text.substr(at + 1));
    if (!parsed.number || text[at + 1] == '0') {
      return fail(Errc::invalid, "{} does not name a version.\nWrite NAME@N, as in {}@1.",
                  quote(text), parsed.name);
    }
  }
  return parsed;
}

std::string VersionName::text() const {
  return number ? fmt::format("{}@{}", name, *number) : name;
}

Result<wire::VersionInfoData> VersionName::find(
    std::span<const wire::VersionInfoData> versions) const {
  const auto named = std::ranges::equal_range(versions, name, {}, &wire::VersionInfoData::name);
  if (named.empty()) {
    return fail(Errc::not_found, "there is no dataset {}.\nSee which there are with: stokefs ls",
                quote(name));
  }
  if (!number) {
    return named.back();
  }
  const auto found = std::ranges::find(named, *number, &wire::VersionInfoData::number);
  if (found == named.end()) {
    return fail(Errc::not_found, "{} has no version {}.\nSee which it has with: stokefs ls",
                quote(name), *number);
  }
  return *found;
}

}  // namespace stokefs
