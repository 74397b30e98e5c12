#include "fs/client/verify.h"

namespace stokefs {

Result<std::vector<DamagedFile>> verify(Cluster& cluster, const wire::VersionInfoData& version,
                                        Duration timeout, Progress& progress) {
  std::map<std::string, std::string> reasons;
  TRY(read_tree(cluster, {.version = version, .timeout = timeout}, progress,
                [&](const TreePiece& piece) -> Result<void> {
                  if (!piece.data) {
                    reasons.try_emplace(piece.path, piece.data.error().message);
                  } else if (const auto first = reasons.find(piece.same_as);
                             first != reasons.end()) {
                    reasons.try_emplace(piece.path, first->second);
                  }
                  return {};
                }));
  std::vector<DamagedFile> damaged;
  damaged.reserve(reasons.size());
  for (const auto& [path, reason] : reasons) {
    damaged.push_back({path, reason});
  }
  return damaged;
}

}  // namespace stokefs
