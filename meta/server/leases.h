// The uploads under way, and when each was last heard from. In memory only.
#pragma once

#include <map>

#include "meta/protocol/protocol.h"

namespace stokefs {

class Leases {
 public:
  struct Open {
    wire::UploadData upload;
    wire::UploadReportData report;
    Deadline heard = Clock::now();
    Deadline lapses;
    std::string trouble;  // Another part's failure.
    bool is_parked = false;

    // Until it is first renewed after a start. If this database is an old copy, a later one may
    // have published it: so it must not end until the stores could have shown that.
    bool is_inherited = false;
  };

  explicit Leases(Duration lease) : lease_(lease) {}

  void add(const wire::UploadData& upload, bool is_inherited);
  void erase(const Id& upload) { open_.erase(upload); }

  // Fails once the upload has been dropped, or another part has failed.
  Result<Open*> renew(const Id& upload);
  void park(const Id& upload);
  void fail_other_parts(const Id& upload, std::string_view reason);

  // After a publication, the stages that were stopped before it have nothing left to give.
  void supersede(const wire::VersionInfoData& version);

  // Those whose lease has ended; and those that may go early, when their room is needed.
  [[nodiscard]] std::vector<Id> lapsed(bool inherited_too) const;
  [[nodiscard]] std::vector<Id> idle(bool inherited_too) const;

  [[nodiscard]] const std::map<Id, Open>& all() const { return open_; }
  [[nodiscard]] wire::UploadsData list(std::string_view name) const;
  [[nodiscard]] Duration lease() const { return lease_; }

 private:
  Duration lease_;
  std::map<Id, Open> open_;
};

}  // namespace stokefs
