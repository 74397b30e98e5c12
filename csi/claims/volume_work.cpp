#include "csi/claims/volume_work.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <unistd.h>

#include "client/cluster.h"
#include "core/temporary_file.h"
#include "core/text.h"

namespace stokefs::csi {
namespace {

constexpr Duration kWorkTurn = 100ms;
constexpr Duration kReviewInterval = 20s;
constexpr Duration kServicePatience = 10s;
constexpr const char* kVolumesPath = "/api/v1/persistentvolumes";

bool is_passed_on(std::string_view variable) {
  return !variable.starts_with("AWS_") || variable.starts_with("AWS_ENDPOINT_URL=") ||
         variable.starts_with("AWS_CA_BUNDLE=");
}

bool was_never_ready(const scratch::VolumeData& volume) {
  return volume.is_restoring && volume.drained == 0;
}

// People make such values with echo, or from files that end in a line break.
std::string trimmed_value(const Texts& secret, const std::string& key) {
  const auto found = secret.find(key);
  return found == secret.end() ? "" : std::string(absl::StripAsciiWhitespace(found->second));
}

Result<Words> s3_variables(const Texts& secret) {
  if (trimmed_value(secret, "AWS_ACCESS_KEY_ID").empty() ||
      trimmed_value(secret, "AWS_SECRET_ACCESS_KEY").empty()) {
    return fail(Errc::denied,
                "a target on S3 needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY in the Secret {}",
                kGrantSecretName);
  }
  // It becomes part of a host's name.
  if (const std::string region = trimmed_value(secret, "AWS_REGION");
      region.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") != std::string::npos) {
    return fail(Errc::invalid, "the Secret's AWS_REGION, {}, is no region", quote(region));
  }
  Words variables;
  for (const std::string key :
       {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_REGION"}) {
    variables.push_back(key + "=" + trimmed_value(secret, key));
  }
  return variables;
}

}  // namespace

VolumeWork::VolumeWork(KubeApi& api, const ClaimOptions& options, const Claim& claim, Texts& secret,
                       const CancelToken& cancel_token, std::function<void(const Error&)> report)
    : api_(api),
      options_(options),
      claim_(claim),
      secret_(secret),
      cancel_token_(cancel_token),
      report_(std::move(report)) {}

VolumeWork::~VolumeWork() {
  if (!grant_.path.empty()) {
    unlink(grant_.path.c_str());
  }
}

std::string VolumeWork::record_path() const {
  return fmt::format("{}/{}", kVolumesPath, claim_.persistent_volume);
}

Result<Texts> VolumeWork::read_secret() {
  const auto read =
      api_.get(path_in_namespace("/api/v1", claim_.space, "secrets", kGrantSecretName));
  if (!read && !secret_.empty()) {
    return secret_;
  }
  if (!read && read.error().code == Errc::not_found) {
    return fail(Errc::not_found, "the namespace {} has no Secret {} with a grant", claim_.space,
                kGrantSecretName);
  }
  if (!read) {
    return read.error();
  }
  Texts secret;
  for (const auto& each : field(*read, {"data"}).items()) {
    absl::Base64Unescape(each.value().get<std::string>(), &secret[each.key()]);
  }
  return secret;
}

// The commands get none of this pod's or its node's keys.
Result<void> VolumeWork::take_grant() {
  if (!grant_.path.empty()) {
    return {};
  }
  secret_ = TRY(read_secret());
  environment_ = own_environment();
  std::erase_if(environment_, [](const std::string& each) { return !is_passed_on(each); });
  environment_.emplace_back("AWS_EC2_METADATA_DISABLED=true");
  grant_ = TRY(grant_in(secret_, options_.pool));
  grant_.path = Path(temporary_directory()) / (claim_.persistent_volume + ".toml");
  return grant_.write();
}

// From now on the commands can reach the claim's target, with the namespace's keys.
Result<void> VolumeWork::prepare() {
  TRY(take_grant());
  if (!target_.empty()) {
    return {};
  }
  if (claim_.target.starts_with("s3://")) {
    const Words keys = TRY(s3_variables(secret_));
    target_ = claim_.target;
    environment_.insert(environment_.end(), keys.begin(), keys.end());
  } else if (!claim_.target.empty()) {
    if (options_.drain_root.empty()) {
      return fail(Errc::unsupported,
                  "this pool has no storage for folders to drain to.\nName a target on S3, or have "
                  "the chart's value claims.drainVolume set.");
    }
    target_ = options_.drain_root / claim_.space / claim_.target;
  }
  return {};
}

Result<scratch::ListedVolume> VolumeWork::find() {
  const auto cluster = TRY(Cluster::open(grant_));
  return scratch::find_volume(cluster->clients(), claim_.volume, kServicePatience);
}

Result<Command> VolumeWork::start(Words words) {
  words.insert(words.end(), {"--cluster", grant_.path, "--", claim_.volume});
  Words environment = environment_;
  environment.push_back("STOKEFS_ONLY_TARGET=" + (target_.empty() ? "/dev/null" : target_));
  return Command::start(claim_.volume, words, environment);
}

Result<void> VolumeWork::run(const Words& words) {
  Command command = TRY(start(words));
  while (true) {
    if (const auto outcome = command.outcome()) {
      return *outcome;
    }
    TRY(cancel_token_.pause(kWorkTurn));
  }
}

// It also makes a volume again that the pool has lost, or has it catch up with its target.
Result<void> VolumeWork::create(const std::string& replicas) {
  Words options{"scratch", "create"};
  if (!replicas.empty()) {
    options.push_back("--replicas=" + replicas);
  }
  if (!target_.empty()) {
    options.insert(options.end(), {"--restore", "--drain-to=" + target_});
  }
  if (claim_.drains_deletes) {
    options.emplace_back("--drain-deletes");
  }
  options.push_back(fmt::format("--quota={}", TRY(bytes_of_quantity(claim_.size))));
  return run(options);
}

Result<void> VolumeWork::provision() {
  const Json storage_class = TRY(api_.get("/apis/storage.k8s.io/v1/storageclasses/" +
                                          percent_encoded(claim_.storage_class, false)));
  if (text_field(storage_class, {"provisioner"}) != kDriverName) {
    return fail(Errc::invalid, "the storage class {} is not StokeFS's",
                quote(claim_.storage_class));
  }
  for (const auto& each : field(storage_class, {"parameters"}).items()) {
    if (each.key() != "replicas") {
      return fail(Errc::invalid,
                  "the storage class has the parameter {}, but may have only replicas",
                  quote(each.key()));
    }
  }
  TRY(prepare());
  if (!claim_.volume.empty()) {
    if (const auto known = find(); !known && known.error().code == Errc::denied) {
      return known.error().with_remedy(
          fmt::format("Claims need a grant with --write '{}.*'.", claim_.space));
    }
  }
  const Result<void> made = api_.create(kVolumesPath, unfinished_volume_for(claim_, storage_class));
  if (!made && made.error().code != Errc::conflict) {
    return made.error();
  }
  const Json record = TRY(api_.get(record_path()));
  if (!is_unfinished(record)) {
    return {};
  }
  if (const auto recorded = read_persistent_volume(record);
      !recorded || !recorded->asks_the_same_as(claim_)) {
    return fail(Errc::conflict, "the volume for the claim's earlier annotations is being removed");
  }
  if (!claim_.volume.empty()) {
    TRY(create(text_field(storage_class, {"parameters", "replicas"})));
  }
  return api_.merge(record_path(), finishing_patch_for(claim_, storage_class));
}

Result<void> VolumeWork::abandon() {
  const Result<Json> record = api_.get(record_path());
  if (!record) {
    return record.error().code == Errc::not_found ? Result<void>() : record.error();
  }
  return is_unfinished(*record) ? release(false) : Result<void>();
}

Result<void> VolumeWork::grow() {
  if (!claim_.volume.empty()) {
    TRY(prepare());
    if (target_.empty()) {
      TRY(find());  // One that is lost must not come back empty.
    }
    TRY(create(claim_.replicas));
  }
  const Json capacity{{"capacity", {{"storage", claim_.size}}}};
  TRY(api_.merge(record_path(), {{"spec", capacity}}));
  return api_.merge(
      path_in_namespace("/api/v1", claim_.space, "persistentvolumeclaims", claim_.name) + "/status",
      {{"status", capacity}});
}

Result<void> VolumeWork::review() {
  if (TRY(read_secret()) != secret_) {
    return fail(Errc::interrupted, "the Secret has changed");
  }
  if (const auto volume = find(); volume && !volume->state.drain_error.empty()) {
    report_(fail(Errc::io, "the volume is not being drained: {}", volume->state.drain_error));
  }
  return {};
}

Result<void> VolumeWork::drain(const Action& now_and_then) {
  if (claim_.volume.empty()) {
    return {};
  }
  TRY(prepare());
  while (target_.empty()) {
    TRY(cancel_token_.pause(kReviewInterval));
    secret_ = TRY(read_secret());  // Its removal will need a grant that is still good.
  }
  // A drainer outlasts a target that is away, and making a volume does not.
  if (const auto volume = find(); !volume || volume->record.is_restoring) {
    TRY(create(claim_.replicas));
  }
  Command drainer = TRY(start({"drain", "--follow"}));
  for (Deadline next_review = Clock::now() + kReviewInterval;;) {
    if (const auto outcome = drainer.outcome()) {
      return *outcome ? fail(Errc::io, "the volume's drainer has stopped") : *outcome;
    }
    if (Clock::now() >= next_review) {
      TRY(review());
      now_and_then();
      next_review = Clock::now() + kReviewInterval;
    }
    TRY(cancel_token_.pause(kWorkTurn));
  }
}

Result<void> VolumeWork::finish_draining(const scratch::VolumeData& volume) {
  if (volume.target.empty() || was_never_ready(volume)) {
    return {};
  }
  TRY(prepare());
  return run({"drain", "--wait", "--timeout=20"});
}

Result<void> VolumeWork::remove_volume(const scratch::ListedVolume& volume) {
  const auto& [record, state] = volume;
  if (!state.mounts.empty()) {
    return fail(Errc::busy, "it is still mounted on {}", state.mounts.front());
  }
  if (claim_.is_disposable || was_never_ready(record)) {
    return run({"scratch", "rm", "--force"});
  }
  if (record.target.empty() && record.inodes > 0) {
    return fail(Errc::conflict, "it has files, and no target to drain them to");
  }
  TRY(finish_draining(record));
  return run({"scratch", "rm"});
}

Result<void> VolumeWork::settle_volume(bool is_retained) {
  if (claim_.volume.empty() || (is_retained && (claim_.target.empty() || claim_.is_disposable))) {
    return {};
  }
  TRY(take_grant());
  const auto volume = find();
  if (!volume) {
    return volume.error().code == Errc::not_found ? Result<void>() : volume.error();
  }
  Result<void> settled = is_retained ? finish_draining(volume->record) : remove_volume(*volume);
  if (!settled && settled.error().code != Errc::busy) {
    return settled.error().with_remedy(fmt::format(
        "To give up what is undrained, run: kubectl annotate pv {} stokefs/disposable=true",
        claim_.persistent_volume));
  }
  return settled;
}

Result<void> VolumeWork::release(bool is_retained) {
  TRY(within("the volume " + claim_.volume + " is kept", settle_volume(is_retained)));
  const std::string path = record_path();
  TRY(api_.remove(path));
  const Result<Json> object = api_.get(path);
  if (!object) {
    return object.error().code == Errc::not_found ? Result<void>() : object.error();
  }
  Json others = Json::array();
  for (const Json& finalizer : field(*object, {"metadata", "finalizers"})) {
    if (finalizer != kFinalizer) {
      others.push_back(finalizer);
    }
  }
  const Result<void> merged =
      api_.merge(path, {{"metadata",
                         {{"finalizers", others},
                          {"resourceVersion", field(*object, {"metadata", "resourceVersion"})}}}});
  return !merged && merged.error().code == Errc::conflict ? Error(Errc::interrupted) : merged;
}

}  // namespace stokefs::csi
