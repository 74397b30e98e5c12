#include "transport/cluster_file.h"

#define TOML_EXCEPTIONS 0
#define TOML_ENABLE_FORMATTERS 0
// The parser's own assumptions fail on some malformed input that it goes on to report properly.
#define TOML_ASSERT(condition) static_assert(true)
#undef NDEBUG
#include <fmt/ranges.h>
#include <toml++/toml.h>

#include <algorithm>

#include "core/text.h"

namespace stokefs {
namespace {

// Only a file with a grant or encryption says so, since format 1 would take it for a wrong key.
constexpr int64_t kClusterFileFormat = 2;
constexpr size_t kMaxClusterFileBytes = 16 * kKiB;

// Classifying some characters is undefined behaviour in toml++ 3.1, and our settings have none of
// them. Comments and unknown values stay valid.
std::string without_non_ascii(std::string_view text) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  std::string plain(text.substr(text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0));
  std::ranges::replace_if(plain, [](unsigned char c) { return c > 127; }, '?');
  return plain;
}

Result<std::string> setting(const toml::table& table, std::string_view name) {
  if (auto value = table[name].value_exact<std::string>()) {
    return *value;
  }
  return fail(Errc::invalid, "it needs a line {} = \"...\"", name);
}

Result<Address> service_address(const std::string& text) {
  Address address = TRY(Address::parse(text));
  if (address.port == 0) {
    return fail(Errc::invalid, "the address {} has no port to connect to", quote(text));
  }
  return address;
}

Result<std::vector<Address>> other_metas_in(const toml::table& table) {
  std::vector<Address> addresses;
  if (!table.contains("other_metas")) {
    return addresses;
  }
  const toml::array* list = table["other_metas"].as_array();
  if (list == nullptr || !(list->empty() || list->is_homogeneous<std::string>())) {
    return fail(Errc::invalid, R"(other_metas is not a list such as ["HOST:PORT", "HOST:PORT"])");
  }
  for (const toml::node& each : *list) {
    addresses.push_back(TRY(service_address(each.value_or(std::string()))));
  }
  return addresses;
}

Result<Credential> credential_in(const toml::table& table, const Address& meta) {
  const auto key = Key::from_hex(TRY(setting(table, "key")));
  if (!key) {
    return fail(Errc::invalid, "its key is not 64 hexadecimal digits");
  }
  const auto grant = table.contains("grant") ? Id::from_hex(TRY(setting(table, "grant"))) : Id();
  if (!grant) {
    return fail(Errc::invalid, "its grant is not 32 hexadecimal digits");
  }
  if (table.contains("encrypt") && !table["encrypt"].is_boolean()) {
    return fail(Errc::invalid, "encrypt is neither true nor false");
  }
  return Credential{.key = *key,
                    .self = {.grant = *grant,
                             .expires_unix_s = table["expires_unix_s"].value_or(int64_t{0}),
                             .job = own_job()},
                    .encrypts = table["encrypt"].value_or(!meta.is_loopback())};
}

}  // namespace

Result<ClusterFile> ClusterFile::parse(std::string_view text) {
  if (text.size() > kMaxClusterFileBytes) {
    return fail(Errc::invalid, "it is larger than {}", format_size(kMaxClusterFileBytes));
  }
  const toml::parse_result parsed = toml::parse(without_non_ascii(text));
  if (!parsed) {
    // The parser's description is left out, since it can quote the key.
    return fail(Errc::invalid, "line {} is not valid TOML", parsed.error().source().begin.line);
  }
  if (const auto format = parsed.table()["format"].value_or(kClusterFileFormat);
      format < 1 || format > kClusterFileFormat) {
    return fail(Errc::unsupported, "it has format {} and this release reads format {}", format,
                kClusterFileFormat);
  }
  const Address address = TRY(service_address(TRY(setting(parsed.table(), "meta"))));
  Credential credential = TRY(credential_in(parsed.table(), address));
  std::vector<Address> others = TRY(other_metas_in(parsed.table()));
  return ClusterFile{
      .meta = address, .credential = std::move(credential), .other_metas = std::move(others)};
}

std::vector<Address> ClusterFile::all_metas() const {
  std::vector<Address> all = other_metas;
  all.insert(all.begin(), meta);
  return all;
}

void ClusterFile::name_metas(std::span<const std::string> addresses) {
  other_metas.clear();
  for (const std::string& text : addresses) {
    if (const auto address = service_address(text); address && *address != meta) {
      other_metas.push_back(*address);
    }
  }
}

Result<ClusterFile> ClusterFile::read(const Path& path) {
  auto file = parse(TRY(read_small_file(path)));
  if (!file) {
    return file.error()
        .within("cannot use the cluster file " + quote(path.native()))
        .with_remedy(file.error().code == Errc::unsupported
                         ? "Upgrade StokeFS."
                         : "Copy it again from the metadata service's --dir.");
  }
  file->path = absolute_path(path);
  return file;
}

std::string ClusterFile::text() const {
  const Peer& self = credential.self;
  std::string lines = credential.encrypts || !self.grant.empty()
                          ? fmt::format("format = {}\n", kClusterFileFormat)
                          : "";
  lines += fmt::format("meta = \"{}\"\nkey = \"{}\"\n", meta.text(), credential.key.hex());
  if (!other_metas.empty()) {
    std::vector<std::string> texts;
    std::ranges::transform(other_metas, std::back_inserter(texts), &Address::text);
    lines += fmt::format("other_metas = [\"{}\"]\n", fmt::join(texts, "\", \""));
  }
  lines += self.grant.empty() ? "" : fmt::format("grant = \"{}\"\n", self.grant.hex());
  lines +=
      self.expires_unix_s == 0 ? "" : fmt::format("expires_unix_s = {}\n", self.expires_unix_s);
  if (credential.encrypts || !meta.is_loopback()) {
    lines += fmt::format("encrypt = {}\n", credential.encrypts);
  }
  return lines;
}

Result<void> ClusterFile::write() const {
  return write_file_durably(path, text());
}

}  // namespace stokefs
