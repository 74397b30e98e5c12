// The loaders of one version, which of them reads which blob, and what they have reported. In
// memory only. No I/O happens here.
#pragma once

#include <map>

#include "meta/protocol/protocol.h"

namespace stokefs {

class LoaderSet {
 public:
  Result<void> hear(const wire::LoaderReportData& report);
  void forget_silent();

  // By rendezvous hashing, among those that reach the source if any does. Empty if there is none.
  [[nodiscard]] Id member_for(uint32_t number) const;
  [[nodiscard]] const wire::LoaderData& loader_of(const Id& member) const {
    return members_.at(member).loader;
  }

  // Changes whenever member_for() may.
  [[nodiscard]] Id revision() const { return revision_; }

  void describe(wire::LoadStateData& state) const;

 private:
  struct Member {
    wire::LoaderData loader;
    std::string host;
    std::string trouble;
    Deadline heard;
    std::vector<wire::SourceFaultData> faults;
  };

  void note_change();

  std::map<Id, Member> members_;
  Id revision_ = Id::random();
  mutable std::vector<Id> owners_;  // Of each bucket of blobs, as far as they have been worked out.
  std::vector<wire::SourceFaultData> last_faults_;  // For when no loader is left.
};

}  // namespace stokefs
