// The log that the metadata services share, as keys in etcd. Every change to it also changes its
// head, and only if nobody else has since the writer last saw it. So a deposed leader can write
// nothing. Belongs to one event loop.
#pragma once

#include "core/work_pool.h"
#include "meta/failover/etcd.h"
#include "meta/failover/log_generated.h"
#include "transport/common/key.h"

namespace stokefs {

// A leader answers for this long after it has sent a write of the head that succeeded. Another
// takes over only once it has seen the head stay the same for longer.
constexpr Duration kLeaderLease = 1s;
constexpr Duration kRenewalPause = 300ms;  // When it has nothing else to write.
constexpr Duration kTakeoverAfter = 1250ms;

constexpr Duration kMemberInterval = 1s;  // Between two writes of a service's own record.

// At one moment. Errc::denied stands for one that another key has sealed.
struct LogView {
  std::optional<wire::LogHeadData> head;
  int64_t revision = 0;  // Of the head.
  std::vector<wire::LogPieceData> pieces;
  std::vector<wire::LogMemberData> members;
};

struct LogUpdate {
  int64_t revision = 0;  // That the head must still have.
  wire::LogHeadData head;
  std::optional<wire::LogPieceData> piece;
  std::optional<wire::LogMemberData> member;  // With one, the view has all members.
  std::vector<std::string> forgotten;         // Members, by address.
  uint64_t trims_from = 0;        // If not 0, the entries from this one to the head's first go.
  bool drops_unfinished = false;  // The pieces that follow the head's entry.
  bool drops_all = false;
};

class LogClient {
 public:
  LogClient(EventLoop& loop, std::shared_ptr<Etcd> etcd, const Key& cluster_key);

  // Gives all members, and some pieces from that one on. A member is stored on the way.
  void read(uint64_t number, uint32_t index, std::optional<wire::LogMemberData> member,
            Callback<LogView> done);

  // The view has the head as it is afterwards. If that has the update's stamp, the update has taken
  // effect, perhaps when it was sent before.
  void update(const LogUpdate& update, Callback<LogView> done);

  void compact(int64_t revision);

 private:
  [[nodiscard]] Etcd::Transaction transaction_of(const LogUpdate& update) const;
  [[nodiscard]] Result<LogView> view_of(const Etcd::Outcome& outcome) const;

  template <class Data>
  [[nodiscard]] Etcd::Record sealed(std::string key, const Data& data) const;

  std::shared_ptr<Etcd> etcd_;
  Key key_;
  WorkPool threads_;
};

// Their addresses, with `own`, in order.
std::vector<std::string> addresses_of(std::span<const wire::LogMemberData> members,
                                      const std::string& own);

}  // namespace stokefs
