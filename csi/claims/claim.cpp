#include "csi/claims/claim.h"

#include <absl/strings/str_replace.h>

#include <cmath>

#include "core/text.h"
#include "csi/common/grant.h"
#include "meta/protocol/dataset_name.h"

namespace stokefs::csi {
namespace {

constexpr const char* kDatasetKey = "stokefs/dataset";
constexpr const char* kTargetKey = "stokefs/drain-to";
constexpr const char* kDeletesKey = "stokefs/drain-deletes";
constexpr const char* kDisposableKey = "stokefs/disposable";
constexpr const char* kUnfinishedKey = "stokefs/unfinished";
constexpr const char* kReplicasKey = "stokefs/replicas";
constexpr const char* kMakerKey = "pv.kubernetes.io/provisioned-by";

constexpr size_t kClaimNameBytes = 120;  // Of a volume's 200, beside a namespace's 63.
constexpr size_t kUidDigits = 8;

std::string annotation(const Json& object, const char* key) {
  return text_field(object, {"metadata", "annotations", key});
}

void read_settings(const Json& object, Claim& claim) {
  claim.storage_class = text_field(object, {"spec", "storageClassName"});
  for (const Json& mode : field(object, {"spec", "accessModes"})) {
    claim.access_modes.push_back(mode);
  }
  claim.target = annotation(object, kTargetKey);
  claim.drains_deletes = annotation(object, kDeletesKey) == "true";
  claim.is_disposable = annotation(object, kDisposableKey) == "true";
}

Result<void> check_annotation(const std::string& key, const std::string& value) {
  if (key == kDatasetKey) {
    TRY(VersionName::parse(value));
  } else if (key == kTargetKey) {
    if (value.empty()) {
      return fail(Errc::invalid, "it is empty");
    }
  } else if (key == kDeletesKey || key == kDisposableKey) {
    if (value != "true" && value != "false") {
      return fail(Errc::invalid, "{} is neither true nor false", quote(value));
    }
  } else if (key.starts_with("stokefs")) {
    return fail(Errc::invalid, "StokeFS has none of that name.\nIt has {}, {}, {} and {}.",
                kDatasetKey, kTargetKey, kDeletesKey, kDisposableKey);
  }
  return {};
}

}  // namespace

bool Claim::shares_target_with(const Claim& other) const {
  const auto as_prefix = [](const std::string& text) {
    return text.substr(0, text.find_last_not_of('/') + 1) + "/";
  };
  const std::string own = as_prefix(target);
  const std::string others = as_prefix(other.target);
  return space == other.space && !target.empty() && !other.target.empty() &&
         (own.starts_with(others) || others.starts_with(own));
}

bool Claim::asks_the_same_as(const Claim& other) const {
  return dataset == other.dataset && target == other.target &&
         drains_deletes == other.drains_deletes && is_disposable == other.is_disposable;
}

bool awaits_volume(const Json& claim) {
  return annotation(claim, "volume.kubernetes.io/storage-provisioner") == kDriverName &&
         text_field(claim, {"spec", "volumeName"}).empty() &&
         field(claim, {"metadata", "deletionTimestamp"}).is_null();
}

Claim read_claim(const Json& claim) {
  Claim read{.space = text_field(claim, {"metadata", "namespace"}),
             .name = text_field(claim, {"metadata", "name"}),
             .uid = text_field(claim, {"metadata", "uid"}),
             .size = text_field(claim, {"spec", "resources", "requests", "storage"}),
             .dataset = annotation(claim, kDatasetKey)};
  read_settings(claim, read);
  read.target = absl::StrReplaceAll(read.target, {{"{claim}", read.name}});
  read.persistent_volume = "pvc-" + read.uid;
  // No namespace has a dot, so the grant's prefix "NAMESPACE.*" covers no other's volumes.
  if (read.dataset.empty()) {
    read.volume = fmt::format("{}.{}.{}", read.space, read.name.substr(0, kClaimNameBytes),
                              read.uid.substr(0, kUidDigits));
  }
  return read;
}

Result<void> check_claim(const Json& claim) {
  for (const auto& each : field(claim, {"metadata", "annotations"}).items()) {
    TRY(within("the annotation " + quote(each.key()), check_annotation(each.key(), each.value())));
  }
  const Claim read = read_claim(claim);
  if (!read.dataset.empty() && !read.target.empty()) {
    return fail(Errc::invalid, "a dataset never changes, so it takes no {}", kTargetKey);
  }
  if (read.drains_deletes && read.target.empty()) {
    return fail(Errc::invalid, "{} needs {}", kDeletesKey, kTargetKey);
  }
  if (read.is_disposable && !read.target.empty()) {
    return fail(Errc::invalid, "{} excludes {}", kDisposableKey, kTargetKey);
  }
  if (!read.target.empty() && !read.target.starts_with("s3://") &&
      !check_dataset_name(read.target)) {
    return fail(Errc::invalid,
                "{} is neither like s3://bucket/prefix nor the name of one folder.\n"
                "A claim cannot name a path. Use letters, digits and \"_.-\".",
                quote(read.target));
  }
  if (text_field(claim, {"spec", "volumeMode"}) == "Block") {
    return fail(Errc::invalid, "StokeFS is a file system, so volumeMode cannot be Block");
  }
  for (const char* key : {"selector", "dataSource", "dataSourceRef"}) {
    if (!field(claim, {"spec", key}).is_null()) {
      return fail(Errc::invalid, "StokeFS cannot make a volume for a claim with a {}", key);
    }
  }
  return {};
}

Json unfinished_volume_for(const Claim& claim, const Json& storage_class) {
  Json annotations{{kMakerKey, kDriverName}, {kUnfinishedKey, "true"}};
  if (!claim.target.empty()) {
    annotations[kTargetKey] = claim.target;
    annotations[kDeletesKey] = claim.drains_deletes ? "true" : "false";
  }
  if (claim.is_disposable) {
    annotations[kDisposableKey] = "true";
  }
  const Json attributes =
      claim.volume.empty() ? Json{{"dataset", claim.dataset}} : Json{{"volume", claim.volume}};
  const Json csi{
      {"driver", kDriverName},
      {"volumeHandle", claim.persistent_volume},
      {"volumeAttributes", attributes},
      {"nodePublishSecretRef", {{"namespace", claim.space}, {"name", kGrantSecretName}}}};
  return {{"apiVersion", "v1"},
          {"kind", "PersistentVolume"},
          {"metadata",
           {{"name", claim.persistent_volume},
            {"annotations", annotations},
            {"finalizers", Json::array({kFinalizer})}}},
          {"spec",
           {{"capacity", {{"storage", "1"}}},
            {"accessModes", claim.access_modes},
            {"storageClassName", claim.storage_class},
            {"persistentVolumeReclaimPolicy", "Delete"},
            {"mountOptions", field(storage_class, {"mountOptions"})},
            {"claimRef",
             {{"apiVersion", "v1"},
              {"kind", "PersistentVolumeClaim"},
              {"namespace", claim.space},
              {"name", claim.name},
              {"uid", claim.uid}}},
            {"csi", csi}}}};
}

Json finishing_patch_for(const Claim& claim, const Json& storage_class) {
  const Json annotations{{kUnfinishedKey, nullptr},
                         {kReplicasKey, field(storage_class, {"parameters", "replicas"})}};
  return {{"metadata", {{"annotations", annotations}}},
          {"spec",
           {{"capacity", {{"storage", claim.size}}},
            {"persistentVolumeReclaimPolicy", field(storage_class, {"reclaimPolicy"})}}}};
}

bool is_unfinished(const Json& volume) {
  return !annotation(volume, kUnfinishedKey).empty();
}

std::optional<Claim> read_persistent_volume(const Json& volume) {
  if (annotation(volume, kMakerKey) != kDriverName) {
    return std::nullopt;
  }
  // An administrator may clear its claimRef, but cannot change its csi.
  const Json& csi = field(volume, {"spec", "csi"});
  Claim read{.space = text_field(csi, {"nodePublishSecretRef", "namespace"}),
             .name = text_field(volume, {"spec", "claimRef", "name"}),
             .uid = text_field(volume, {"spec", "claimRef", "uid"}),
             .persistent_volume = text_field(volume, {"metadata", "name"}),
             .size = text_field(volume, {"spec", "capacity", "storage"}),
             .dataset = text_field(csi, {"volumeAttributes", "dataset"}),
             .volume = text_field(csi, {"volumeAttributes", "volume"}),
             .replicas = annotation(volume, kReplicasKey)};
  read_settings(volume, read);
  return read;
}

Result<uint64_t> bytes_of_quantity(const std::string& text) {
  static const std::map<std::string_view, double> units{
      {"", 1},        {"m", 1e-3},    {"k", 1e3},     {"M", 1e6},     {"G", 1e9},
      {"T", 1e12},    {"P", 1e15},    {"E", 1e18},    {"Ki", 0x1p10}, {"Mi", 0x1p20},
      {"Gi", 0x1p30}, {"Ti", 0x1p40}, {"Pi", 0x1p50}, {"Ei", 0x1p60}};
  double number = 0;
  const auto unit = units.find(std::from_chars(text.data(), text.data() + text.size(), number).ptr);
  const double bytes = unit == units.end() ? 0 : std::ceil(number * unit->second);
  if (bytes < 1 || bytes >= 0x1p62) {
    return fail(Errc::invalid, "{} is not a size that a volume can have", quote(text));
  }
  return static_cast<uint64_t>(bytes);
}

}  // namespace stokefs::csi
