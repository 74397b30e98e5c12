// The records and names of the directories that a mount has leases on, so that a walk along a path
// needs no calls. Other clients' changes wait for a lease to end. Its own are told to it.
#pragma once

#include <set>

#include "client/volume/known_names.h"

namespace stokefs::scratch {

class DirectoryCache {
 public:
  // What a call does to directories. Each is a directory's number, or one of these.
  static constexpr uint64_t kNone = 0;
  static constexpr uint64_t kAny = UINT64_MAX;

  struct Visit {
    uint64_t changes = kNone;
    std::string adds;  // A name.
    PlaceData place;   // That it looks at.
    Deadline sent;
  };

  template <class Request, class Response>
  static Visit visit_of(Operation<Request, Response> operation, const Request& request) {
    if constexpr (std::is_same_v<Request, RenameRequestData>) {
      return {.changes = kAny, .adds = request.new_name};
    } else if constexpr (std::is_same_v<decltype(operation), std::decay_t<decltype(kStat)>>) {
      return {.place = request};
    } else if constexpr (requires { request.parent; }) {
      return {.changes = request.parent, .adds = request.name};
    } else if constexpr (requires { request.inode; }) {
      const uint64_t inode = operation.code == kRemoveDirectory.code ? kAny : request.inode;
      return {.changes = operation.effect == Effect::change ? inode : kNone};
    } else {
      return {};
    }
  }

  // What kStat would give, if that is known.
  std::optional<Result<InodeData>> find(const PlaceData& place, Deadline now);

  // Around every call, whatever its outcome.
  void begin(const Visit& visit);
  void end(const Visit& visit, const OutcomeData& outcome, Deadline now);

 private:
  struct Directory {
    InodeData record;
    Deadline expires;
    Deadline changed;  // By this client. Replies to calls that were sent before are out of date.
  };

  // To rename or remove a directory is to change it, so its own lease covers its name.
  struct Name {
    uint64_t directory = 0;
    Deadline expires;
  };

  [[nodiscard]] const InodeData* leased(uint64_t number, Deadline now) const;
  void forget_expired(Deadline now);

  std::map<uint64_t, Directory> directories_;
  std::map<std::pair<uint64_t, std::string>, Name> names_;
  KnownNames known_;
  std::multiset<uint64_t> changing_;
  Deadline any_changed_;
  Deadline next_sweep_;
};

}  // namespace stokefs::scratch
