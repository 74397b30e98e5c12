#include "client/verify.h"

namespace stokefs {
namespace {

constexpr size_t kChecksPerStore = 4;

// Reading takes each block from one copy, so the stores check the rest themselves.
void check_copies(Cluster& cluster, const std::map<Id, Holders>& blobs, size_t replicas,
                  Duration timeout, Verified& verified) {
  StoreClient& stores = cluster.stores();
  size_t unanswered = 0;
  for (const auto& [blob, holders] : blobs) {
    if (!holders->empty() && is_loader(holders->front())) {
      continue;
    }
    verified.unreachable_copies += minus_or_zero(replicas, holders->size());
    for (const Id& store : std::vector(*holders)) {
      cluster.loop().run_until([&] { return unanswered < kChecksPerStore * stores.breadth(); });
      if (!stores.link(store).info().up) {
        ++verified.unreachable_copies;
        continue;
      }
      ++unanswered;
      stores.check(store, blob, Clock::now() + timeout, [&](const Result<void>& sound) {
        --unanswered;
        if (!sound) {
          ++(sound.error().code == Errc::damaged ? verified.damaged_copies
                                                 : verified.unreachable_copies);
        }
      });
    }
  }
  cluster.loop().run_until([&] { return unanswered == 0; });
}

}  // namespace

Result<Verified> verify(Cluster& cluster, const wire::VersionInfoData& version, Duration timeout,
                        Progress& progress) {
  std::map<std::string, std::string> reasons;
  std::map<Id, Holders> replicated;
  SharedSegment last;
  TRY(read_tree(
      cluster, {.version = version, .timeout = timeout}, progress,
      [&](const TreePiece& piece) -> Result<void> {
        if (!piece.data) {
          reasons.try_emplace(piece.path, piece.data.error().message);
        } else if (const auto first = reasons.find(piece.same_as); first != reasons.end()) {
          reasons.try_emplace(piece.path, first->second);
        }
        if (version.replicas > 1 && std::exchange(last, piece.node.home) != piece.node.home) {
          for (size_t i = 0; i < last->holders.size(); ++i) {
            replicated[last->segment.blob(i)] = last->holders[i];
          }
        }
        return {};
      }));
  replicated.erase(Id());  // Holes.
  Verified verified;
  for (const auto& [path, reason] : reasons) {
    verified.files.push_back({path, reason});
  }
  check_copies(cluster, replicated, version.replicas, timeout, verified);
  return verified;
}

}  // namespace stokefs
