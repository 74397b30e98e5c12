// What a claim asks for, and how a PersistentVolume records that. No I/O happens here.
#pragma once

#include "csi/common/kube_api.h"

namespace stokefs::csi {

// Keeps a PersistentVolume, and so its drainer, until nothing would be lost.
constexpr const char* kFinalizer = "csi.stokefs/drained";

struct Claim {
  std::string space;
  std::string name;
  std::string uid;
  std::string persistent_volume;
  std::string storage_class;
  std::vector<std::string> access_modes;
  std::string size;  // As Kubernetes writes it.

  // One of these two.
  std::string dataset;
  std::string volume;

  std::string target;  // On S3, or the name of one of the namespace's folders.
  bool drains_deletes = false;
  bool is_disposable = false;
  std::string replicas;  // The storage class's, as a PersistentVolume records them. May be empty.

  [[nodiscard]] bool shares_target_with(const Claim& other) const;
  [[nodiscard]] bool asks_the_same_as(const Claim& other) const;
  bool operator==(const Claim&) const = default;
};

// Whether Kubernetes waits for this driver to make a volume for the claim.
bool awaits_volume(const Json& claim);

// It takes the user's words as they are, which check_claim() then judges.
Claim read_claim(const Json& claim);
Result<void> check_claim(const Json& claim);

// A PersistentVolume is made before its volume, so that no volume is ever without a record. Until
// the patch finishes it, it is too small for Kubernetes to bind.
Json unfinished_volume_for(const Claim& claim, const Json& storage_class);
Json finishing_patch_for(const Claim& claim, const Json& storage_class);
bool is_unfinished(const Json& volume);

// Nothing for one that another provisioner, or a person, has made.
std::optional<Claim> read_persistent_volume(const Json& volume);

// Of a quantity such as "10Gi" or "5e9".
Result<uint64_t> bytes_of_quantity(const std::string& text);

}  // namespace stokefs::csi
