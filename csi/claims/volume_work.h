// The work on one claim's volume: making it, draining it while it exists, and removing it. It acts
// with the grant of the claim's namespace. Each step is safe to repeat, and asks for that at once
// with Errc::interrupted. For one thread; it blocks.
#pragma once

#include "client/volume/volume_link.h"
#include "csi/claims/claim.h"
#include "csi/common/command.h"
#include "csi/common/grant.h"

namespace stokefs::csi {

struct ClaimOptions {
  std::vector<Address> pool;
  Path drain_root;  // Has a folder for each namespace. If empty, targets must be on S3.
};

class VolumeWork {
 public:
  // `secret` is the last that was read, which serves once the namespace has been deleted. `report`
  // hears of trouble that the work outlasts.
  VolumeWork(KubeApi& api, const ClaimOptions& options, const Claim& claim, Texts& secret,
             const CancelToken& cancel_token, std::function<void(const Error&)> report);
  VolumeWork(const VolumeWork&) = delete;
  VolumeWork& operator=(const VolumeWork&) = delete;
  ~VolumeWork();

  // Makes the PersistentVolume, and finishes it once the volume has what its target holds.
  Result<void> provision();

  // Releases the volume, if its PersistentVolume is still unfinished.
  Result<void> abandon();

  // Gives the volume the claim's size, and says so in both objects.
  Result<void> grow();

  // Runs its drainer, if it has a target, until the token is cancelled or something fails.
  Result<void> drain(const Action& now_and_then);

  // Once nothing would be lost, removes the PersistentVolume, and the volume unless it is retained.
  Result<void> release(bool is_retained);

 private:
  [[nodiscard]] std::string record_path() const;
  Result<Texts> read_secret();
  Result<void> take_grant();
  Result<void> prepare();
  Result<scratch::ListedVolume> find();
  Result<void> create(const std::string& replicas);
  Result<void> finish_draining(const scratch::VolumeData& volume);
  Result<void> remove_volume(const scratch::ListedVolume& volume);
  Result<void> settle_volume(bool is_retained);
  Result<Command> start(Words words);
  Result<void> run(const Words& words);
  Result<void> review();

  KubeApi& api_;
  const ClaimOptions& options_;
  const Claim& claim_;
  Texts& secret_;
  const CancelToken& cancel_token_;
  std::function<void(const Error&)> report_;

  ClusterFile grant_;
  std::string target_;
  Words environment_;
};

}  // namespace stokefs::csi
