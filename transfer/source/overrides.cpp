#include "transfer/source/overrides.h"

#include <grp.h>
#include <pwd.h>

#include <array>

#include "core/hash.h"
#include "core/text.h"

namespace stokefs {
namespace {

constexpr uint32_t kAllBits = 07777;
constexpr uint32_t kExecuteBits = 0111;

// Takes the leading letters of the text, and gives the bits that they stand for.
uint32_t take_letters(std::string_view& text, std::string_view letters,
                      std::span<const uint32_t> bits) {
  uint32_t found = 0;
  for (; !text.empty() && letters.find(text.front()) != std::string_view::npos;
       text.remove_prefix(1)) {
    found |= bits[letters.find(text.front())];
  }
  return found;
}

template <class Record, class Field>
Result<std::optional<uint32_t>> number_of(const std::string& name, std::string_view kind,
                                          Record* (*look_up)(const char*), Field Record::* field) {
  if (const auto number = parse_number<uint32_t>(name);
      name.empty() || (number && *number != UINT32_MAX)) {
    return number;
  }
  if (const Record* record = look_up(name.c_str())) {
    return {record->*field};
  }
  return fail(Errc::invalid, "there is no {} {} here; give a number", kind, quote(name));
}

}  // namespace

bool Overrides::add_clause(std::string_view clause, uint32_t type) {
  if (const auto mode = parse_number<uint32_t>(clause, 8)) {
    changes_.push_back({.type = type, .cleared = kAllBits, .set = *mode});
    if (type == 0) {
      // A folder that can be read and not entered is of no use.
      changes_.push_back({.type = S_IFDIR, .set = (*mode >> 2U) & kExecuteBits});
    }
    return *mode <= kAllBits;
  }
  constexpr uint32_t kIfSearchable = 0100000;
  constexpr std::array<uint32_t, 4> kWho{04700, 02070, 01007, kAllBits};
  constexpr std::array<uint32_t, 6> kRights{0444, 0222, kExecuteBits, kIfSearchable, 06000, 01000};
  uint32_t who = take_letters(clause, "ugoa", kWho);
  who = who == 0 ? kAllBits : who;
  do {
    if (clause.find_first_of("+-=") != 0) {
      return false;
    }
    const char sign = clause.front();
    clause.remove_prefix(1);
    const uint32_t rights = take_letters(clause, "rwxXst", kRights);
    changes_.push_back({.type = type,
                        .cleared = sign == '=' ? who : (sign == '-' ? rights & who : 0),
                        .set = sign == '-' ? 0 : rights & who,
                        .is_adding = sign != '-',
                        .searchable = (rights & kIfSearchable) != 0 ? kExecuteBits & who : 0});
  } while (!clause.empty());
  return true;
}

Result<void> Overrides::add_modes(std::string_view text) {
  const std::vector<std::string_view> clauses = split(text, ',');
  bool is_valid = !clauses.empty();
  for (const std::string_view clause : clauses) {
    const uint32_t type =
        clause.starts_with('D') ? S_IFDIR : (clause.starts_with('F') ? S_IFREG : 0);
    is_valid = is_valid && add_clause(clause.substr(type == 0 ? 0 : 1), type);
  }
  if (!is_valid) {
    return fail(Errc::invalid, "{} is not a mode; write it like a+rX, 644 or D755,F644",
                quote(text));
  }
  return {};
}

Result<void> Overrides::set_owner(std::string_view text) {
  const size_t colon = std::min(text.find(':'), text.size());
  uid_ = TRY(number_of(std::string(text.substr(0, colon)), "user", getpwnam, &passwd::pw_uid));
  gid_ = TRY(number_of(std::string(text.substr(std::min(colon + 1, text.size()))), "group",
                       getgrnam, &group::gr_gid));
  if (!uid_ && !gid_) {
    return fail(Errc::invalid, "{} is not USER, USER:GROUP or :GROUP", quote(text));
  }
  return {};
}

void Overrides::apply(Facts& facts) const {
  facts.uid = uid_.value_or(facts.uid);
  facts.gid = gid_.value_or(facts.gid);
  for (const Change& change : changes_) {
    if (S_ISLNK(facts.mode) || (change.type != 0 && change.type != (facts.mode & S_IFMT))) {
      continue;
    }
    const uint32_t searchable =
        S_ISDIR(facts.mode) || (facts.mode & kExecuteBits) != 0 ? change.searchable : 0;
    facts.mode = (facts.mode & ~change.cleared) | change.set;
    facts.mode = change.is_adding ? facts.mode | searchable : facts.mode & ~searchable;
  }
}

Id Overrides::digest() const {
  Hasher hasher;
  for (const Change& change : changes_) {
    hasher.add(change.type).add(change.cleared).add(change.set).add(change.searchable);
    hasher.add(change.is_adding ? 1 : 0);
  }
  return hasher.add(uid_.value_or(UINT32_MAX)).add(gid_.value_or(UINT32_MAX)).result();
}

}  // namespace stokefs
