#include "csi/claims/provisioner.h"

#include <sys/stat.h>
#include <unistd.h>

#include "core/log.h"
#include "core/polling.h"
#include "core/signals.h"
#include "core/temporary_file.h"
#include "csi/claims/informer.h"
#include "csi/claims/worker.h"

namespace stokefs::csi {
namespace {

constexpr Duration kPauseAfterApiFailure = 2s;

using Goals = std::map<std::string, Goal>;  // By the name of the PersistentVolume.
using Kind = Goal::Kind;

class Provisioner {
 public:
  Provisioner(KubeApi& api, const ClaimOptions& options)
      : api_(api),
        options_(options),
        claims_(api, "/api/v1/persistentvolumeclaims"),
        volumes_(api, "/api/v1/persistentvolumes") {}

  // The workers go on while Kubernetes does not answer.
  Result<void> take_turn() {
    TRY(claims_.refresh());
    TRY(volumes_.refresh());
    Goals goals = goals_of_volumes();
    keep_admitted(goals);
    add_claims(goals);
    assign(goals);
    return {};
  }

  void stop() {
    for (const auto& [name, worker] : workers_) {
      worker->stop();
    }
  }

 private:
  [[nodiscard]] Goals goals_of_volumes() const {
    Goals goals;
    for (const auto& [uid, volume] : volumes_.objects()) {
      if (const std::optional<Claim> recorded = read_persistent_volume(volume)) {
        goals[recorded->persistent_volume] = is_unfinished(volume)
                                                 ? goal_of_unfinished(volume, *recorded)
                                                 : goal_of_volume(volume, *recorded);
      }
    }
    return goals;
  }

  // Only Kubernetes can tell that a claim is gone, since our list of them may lag.
  [[nodiscard]] Goal goal_of_unfinished(const Json& volume, const Claim& recorded) const {
    Goal goal{.kind = Kind::abandon,
              .claim = recorded,
              .volume_uid = text_field(volume, {"metadata", "uid"})};
    if (text_field(volume, {"status", "phase"}) == "Released" ||
        !field(volume, {"metadata", "deletionTimestamp"}).is_null()) {
      return goal;
    }
    const auto claim = claims_.objects().find(recorded.uid);
    if (claim == claims_.objects().end()) {
      goal.kind = Kind::wait;
      return goal;
    }
    const Claim asked = read_claim(claim->second);
    if (!asked.asks_the_same_as(recorded) || !check_claim(claim->second)) {
      return {.kind = Kind::abandon, .claim = recorded};
    }
    return {.kind = Kind::provision, .claim = asked};
  }

  [[nodiscard]] Goal goal_of_volume(const Json& volume, const Claim& recorded) const {
    Goal goal{.kind = Kind::keep, .claim = recorded};
    const auto claim = claims_.objects().find(recorded.uid);
    if (claim == claims_.objects().end()) {
      goal.volume_uid = text_field(volume, {"metadata", "uid"});
      const std::string phase = text_field(volume, {"status", "phase"});
      if (phase == "Released" &&
          text_field(volume, {"spec", "persistentVolumeReclaimPolicy"}) == "Delete") {
        goal.kind = Kind::release;
      } else if (phase != "Bound" && !field(volume, {"metadata", "deletionTimestamp"}).is_null()) {
        goal.kind = Kind::retain;
      }
      return goal;
    }
    const std::string asked = read_claim(claim->second).size;
    const auto has =
        bytes_of_quantity(text_field(claim->second, {"status", "capacity", "storage"}));
    if (const auto wants = bytes_of_quantity(asked); has && wants && *wants > *has) {
      goal.kind = Kind::grow;
      goal.claim.size = asked;
    }
    return goal;
  }

  // A claim keeps its target while its PersistentVolume has yet to appear.
  void keep_admitted(Goals& goals) const {
    for (const auto& [name, worker] : workers_) {
      const Goal& goal = worker->goal();
      const auto claim = claims_.objects().find(goal.claim.uid);
      if (goal.kind == Kind::provision && claim != claims_.objects().end() &&
          read_claim(claim->second) == goal.claim) {
        goals.try_emplace(name, goal);
      }
    }
  }

  void add_claims(Goals& goals) const {
    for (const auto& [uid, object] : claims_.objects()) {
      if (!awaits_volume(object)) {
        continue;
      }
      Goal goal{.kind = Kind::provision, .claim = read_claim(object)};
      if (goals.contains(goal.claim.persistent_volume)) {
        continue;
      }
      if (const Result<void> admitted = admit(object, goal.claim, goals); !admitted) {
        goal.kind = Kind::refuse;
        goal.refusal = admitted.error().message;
      }
      goals[goal.claim.persistent_volume] = goal;
    }
  }

  // A claim that follows another must restore all that the other has saved.
  static Result<void> admit(const Json& object, const Claim& claim, const Goals& goals) {
    TRY(check_claim(object));
    for (const auto& [name, other] : goals) {
      if (other.kind != Kind::refuse && claim.shares_target_with(other.claim)) {
        return fail(Errc::conflict,
                    "the volume of the claim {} ({}) drains to the same target, so this one waits "
                    "until that is drained and gone",
                    other.claim.name, name);
      }
    }
    return {};
  }

  // A volume's next worker begins only once its last has ended.
  void assign(const Goals& goals) {
    for (const auto& [name, worker] : workers_) {
      if (const auto goal = goals.find(name);
          goal == goals.end() || goal->second != worker->goal()) {
        worker->stop();
      }
    }
    std::erase_if(workers_, [&](const auto& each) {
      return !goals.contains(each.first) && each.second->has_ended();
    });
    for (const auto& [name, goal] : goals) {
      std::unique_ptr<Worker>& worker = workers_[name];
      if (!worker || (worker->is_stopped() && worker->has_ended())) {
        worker =
            std::make_unique<Worker>(api_, options_, goal, worker ? worker->secret() : Texts());
      }
    }
  }

  KubeApi& api_;
  const ClaimOptions& options_;
  Informer claims_;
  Informer volumes_;
  std::map<std::string, std::unique_ptr<Worker>> workers_;
};

}  // namespace

void run_provisioner(KubeApi& api, const ClaimOptions& options) {
  raise_descriptor_limit();
  Provisioner provisioner(api, options);
  log::info("watching claims");
  const Path ready = Path(temporary_directory()) / "ready";  // For the pod's probe.
  rmdir(ready.c_str());
  for (Duration pause{}; !poll_until(take_stop_signal, pause);) {
    const Result<void> turn = provisioner.take_turn();
    pause = turn ? Duration() : kPauseAfterApiFailure;
    if (turn) {
      mkdir(ready.c_str(), S_IRWXU);
    } else {
      rmdir(ready.c_str());
      log::warning("{}", turn.error().message);
    }
  }
  provisioner.stop();
}

}  // namespace stokefs::csi
