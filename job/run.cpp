#include "job/run.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <cstdlib>

#include "client/volume/volume_link.h"
#include "core/dir_lock.h"
#include "core/hash.h"
#include "core/text.h"
#include "job/agent_group.h"
#include "job/bare_point.h"
#include "job/embedded.h"
#include "job/killed_runs.h"
#include "job/node_mounts.h"
#include "job/own_cluster.h"
#include "job/sentinel.h"
#include "job/stable_point.h"
#include "transfer/drain/drain.h"
#include "transfer/drain/target.h"

namespace stokefs::job {
namespace {

constexpr Duration kMetaPatience = 60s;

Words joined(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

class Run {
 public:
  explicit Run(const RunOptions& options) : options_(options) {}

  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;

  ~Run() {
    drainer_.reset();
    mounts_.reset();
    if (agents_) {
      agents_->wind_down(Phase::ended, keeps_data_);
    }
    if (own_ && keeps_data_) {
      own_->keep_data();
    }
    own_.reset();
    if (!pool_.empty()) {
      if (!keeps_data_) {
        unlink(plan_.cluster_file.c_str());
      }
      rmdir(pool_.front().c_str());
    }
  }

  Ran run() {
    if (const Result<void> prepared = prepare(); !prepared) {
      return {relay_.interruption() == 0 ? 0 : kSignalled + relay_.interruption(), prepared};
    }
    Launch launch{
        .words = options_.command,
        .variables = {{"STOKEFS_CLUSTER", plan_.cluster_file},
                      {"STOKEFS_MOUNT", plan_.point},
                      {kRunVariable, BarePoint::new_run_value(plan_)},
                      {"STOKEFS_DATASETS", fmt::format("{}", fmt::join(plan_.datasets, " "))}}};
    if (!plan_.volume.empty()) {
      launch.variables["STOKEFS_SCRATCH"] = plan_.scratch_point;
      launch.kept_variables = BarePoint::saver_variables(plan_, launch.variables[kRunVariable]);
    } else if (std::getenv("STOKEFS_SCRATCH") != nullptr) {
      // It can save into an outer run's volume, and must not pass for this run's own helper.
      launch.kept_variables = {fmt::format("{}={}", kRunVariable, launch.variables[kRunVariable])};
    }
    if (options_.intercepts) {
      launch.variables["LD_PRELOAD"] = preload_;
    }
    Ran ran{.status = run_command(std::move(launch))};
    const bool is_last = !mounts_ || mounts_->leave([this] { return relay_.is_told_to_end(); });
    if (agents_) {
      agents_->wind_down(Phase::unmounted);
    }
    ran.outcome = agents_ || is_last ? drain() : Result<void>();
    keeps_data_ = own_ && !ran.outcome;
    if (keeps_data_) {
      ran.outcome = ran.outcome.error().with_remedy(way_to_data());
    }
    return ran;
  }

 private:
  int run_command(Launch launch) {
    if (!runs_srun()) {
      sentinel_.emplace(place_, plan_.own_directory, relay_);
    }
    return relay_.run_command(std::move(launch), way_to_terminate_tasks(),
                              [this] { return sentinel_ && sentinel_->has_heard(); });
  }

  Result<void> prepare() {
    if (options_.intercepts) {
      preload_ = TRY(intercepting_preload());
    }
    TRY(options_.pool.empty() ? find_cluster() : start_pool());
    if (!options_.target.empty() || (own_ && options_.pool.empty())) {
      TRY(settle_killed_runs(TRY(normal_target()), options_.drain_timeout,
                             own_ ? Path(file_.path).parent_path() : Path(), relay_));
    }
    plan_.datasets = TRY(settle_versions(file_, options_.wanted, place_, relay_));
    if (!options_.volume.empty()) {
      TRY(open_volume());
    }
    TRY(relay_.check());
    if (!agents_ && spreads()) {
      agents_ = TRY(AgentGroup::start(place_, host(), relay_));
    }
    TRY(choose_points());
    // Only now, since a node's tasks must share their mounts even if a later one finds none.
    plan_.loads = TRY(find_own_loads(file_, plan_.datasets));
    if (agents_ && std::exchange(plan_.follows_drain, false)) {
      drainer_.emplace(TRY(Service::start(
          {"drain", "--cluster", file_.path, "--follow", plan_.volume}, TRY(default_mount_log()))));
    }
    if (!agents_ || !place_.is_on_its_node) {
      mounts_ = TRY(NodeMounts::join(plan_, place_));
    }
    return agents_ ? agents_->advance({.phase = Phase::mounted, .mounts = {plan_}})
                   : relay_.check();
  }

  [[nodiscard]] bool runs_srun() const {
    return !place_.job.empty() && Path(options_.command.front()).filename() == "srun";
  }

  // Whether the command may run on other nodes too. A script may, and would then write its
  // checkpoints into a bare directory.
  [[nodiscard]] bool spreads() const {
    const bool may_write_elsewhere = place_.step.empty() && !options_.volume.empty();
    return place_.tasks == 1 && (place_.nodes > 1 || !place_.is_on_its_node) &&
           (runs_srun() || (may_write_elsewhere && !place_.job.empty() && is_on_path("srun")));
  }

  // Tasks may have mount namespaces of their own, and so mounts of their own.
  [[nodiscard]] bool has_one_mount() const { return place_.tasks == 1 && !spreads(); }

  // Slurm has signalled those of a job that is no longer running. scancel would only keep trying,
  // and use up the time for the drain.
  [[nodiscard]] Action way_to_terminate_tasks() const {
    if (place_.job.empty()) {
      return nullptr;
    }
    return [this] {
      std::ignore = run_program({"scancel", "--signal=TERM", "--state=RUNNING", place_.name});
    };
  }

  [[nodiscard]] std::string host() const {
    return options_.interface.empty() ? "0.0.0.0" : options_.interface;
  }

  Result<void> check_volume_can_be_new() const {
    if (const std::string kept = options_.writable.value_or("");
        !kept.empty() && kept != options_.volume) {
      return fail(Errc::invalid,
                  "the volume {0} would end with this run, and the changes in it.\n"
                  "Use a cluster that lasts, or add: --scratch {0} --drain-to DIR",
                  kept);
    }
    if (!options_.volume.empty() && options_.target.empty()) {
      return fail(Errc::invalid,
                  "the volume {} would end with this run, and all that is written to it.\n"
                  "Say where it is to be drained, with --drain-to.",
                  options_.volume);
    }
    return {};
  }

  Result<void> find_cluster() {
    const char* named = std::getenv("STOKEFS_CLUSTER");
    const bool is_given = !options_.cluster_flag.empty() || (named != nullptr && *named != '\0');
    if (!is_given && (place_.tasks > 1 || spreads())) {
      return fail(
          Errc::invalid,
          "no cluster is given, and several tasks cannot share a temporary one.\n"
          "Name one with --cluster or STOKEFS_CLUSTER, or make one for the job: stokefs run "
          "--pool DIR -- srun ...");
    }
    if (is_given || directory_holder(TRY(default_embedded_directory()))) {
      file_ = TRY(read_chosen_cluster(options_.cluster_flag));
    } else {
      TRY(check_volume_can_be_new());
      if (std::ranges::any_of(options_.wanted.datasets, [this](const std::string& each) {
            return !options_.wanted.sources.contains(each.substr(0, each.find('@')));
          })) {
        return fail(Errc::not_found,
                    "no cluster is given or running, and a temporary one has no dataset.\n"
                    "Run stokefs up, name one with --cluster or STOKEFS_CLUSTER, or use --stage.");
      }
      own_ = TRY(OwnCluster::start_temporary({options_.volume, TRY(normal_target())}, relay_));
      file_ = own_->file();
    }
    plan_.cluster_file = file_.path;
    return {};
  }

  Result<void> start_pool() {
    if (place_.job.empty() || place_.tasks > 1) {
      return fail(Errc::invalid,
                  "--pool is for a Slurm job's script, to be run once.\n"
                  "Under sbatch or salloc, write: stokefs run --pool DIR -- srun ...");
    }
    TRY(check_volume_can_be_new());
    const std::string name = fmt::format("stokefs-job{}-{:.8}", place_.number, Id::random().hex());
    for (const std::string& directory : options_.pool) {
      pool_.push_back(absolute_path(directory) / name);
    }
    const std::string listen = Address{.host = host()}.text();
    TRY(make_private_directory(pool_.front()));
    own_ = TRY(OwnCluster::start_meta(Path(pool_.front()) / "meta",
                                      joined({"--listen", listen}, options_.meta_options), relay_));
    file_ = own_->file();
    plan_.cluster_file = Path(pool_.front()) / kClusterFileName;
    TRY(write_file_durably(plan_.cluster_file, file_.text()));
    agents_ = TRY(AgentGroup::start(place_, host(), relay_));
    TRY(agents_->advance({.phase = Phase::serving,
                          .directories = pool_,
                          .cluster_text = file_.text(),
                          .listen = listen,
                          .store_options = options_.store_options}));
    return own_->await_stores(place_.nodes * pool_.size(), relay_,
                              [this] { return agents_->check(); });
  }

  Result<void> open_volume() {
    if (!options_.target.empty()) {
      Words words = joined(TRY(own_command({"scratch", "create", "--cluster", file_.path,
                                            options_.volume, "--drain-to=" + options_.target})),
                           options_.create_options);
      if (std::ranges::none_of(options_.create_options, [](const std::string& each) {
            return each == "--overwrite" || each.starts_with("--restore");
          })) {
        words.emplace_back("--restore");
      }
      TRY(prepare_volume(words));
    }
    const auto found =
        scratch::find_volume(TRY(Cluster::connect(file_))->clients(), options_.volume);
    if (!found && found.error().code == Errc::not_found) {
      return found.error().with_remedy("To have it made, add --drain-to.");
    }
    const auto [record, state] = TRY(Result(found));
    TRY(drain::check_may_drain(*found));
    plan_.volume = record.name;
    plan_.follows_drain = !record.target.empty() && !state.is_read_only;
    unclosed_before_ = state.unclosed_files;
    if (options_.target.empty() && plan_.follows_drain) {  // It may be behind its target.
      return prepare_volume(
          TRY(own_command({"scratch", "create", "--cluster", file_.path, options_.volume})));
    }
    return {};
  }

  [[nodiscard]] Result<std::string> normal_target() const {
    return options_.target.empty() ? Result(std::string())
                                   : drain::target_in_normal_form(options_.target);
  }

  Result<void> prepare_volume(const Words& words) {
    const Fd nowhere = TRY(open_file("/dev/null", O_WRONLY));
    if (TRY(relay_.run_helper({.words = words, .output = nowhere.get()})) != 0) {
      return fail(Errc::io, "the command has not been run");
    }
    return {};
  }

  Result<void> choose_points() {
    const auto point = [](const std::string& named) {
      return named.empty() ? Path() : absolute_path(named);
    };
    plan_.point = point(options_.point);
    plan_.scratch_point = point(options_.scratch_point);
    plan_.options = options_.mount_options;
    Hasher share;
    share.add(place_.job).add(place_.step).add(place_.step.empty() ? Id::random() : Id());
    plan_.writable = options_.writable.value_or("");
    if (options_.writable && plan_.writable.empty()) {
      if (has_one_mount() && std::ranges::count(plan_.options, "--local-locks") == 0) {
        plan_.options.emplace_back("--local-locks");
        share.add(encode(plan_));  // The task may start other runs, with mounts of their own.
      }
      plan_.writable = scratch::temporary_name(file_.credential.self.grant, share.result());
    }
    plan_.share = share.add(encode(plan_)).result().hex();
    plan_.own_directory = TRY(runs_directory()) / plan_.share.substr(0, 12);
    if (plan_.point.empty() && !plan_.datasets.empty()) {
      TRY(try_stable_point());
    }
    plan_.point = plan_.point.empty() ? plan_.own_directory + "/data" : plan_.point;
    if (plan_.scratch_point.empty()) {
      plan_.scratch_point = plan_.own_directory + "/scratch";
    }
    return {};
  }

  Result<void> try_stable_point() {
    MountPlanData wish = plan_;
    wish.point = TRY(stable_point_of(file_, plan_.datasets));
    wish.has_stable_point = true;
    claim_ = TRY(PointClaim::make(wish));
    if (claim_.is_granted && agents_) {
      TRY(agents_->advance({.phase = Phase::claiming, .mounts = {wish}}));
    }
    if (claim_.is_granted && !(agents_ && agents_->does_anyone_lack_point())) {
      plan_ = wish;
    }
    return {};
  }

  Result<scratch::VolumesData> list_volumes() const {
    return TRY(Cluster::open(file_))
        ->meta()
        .ask(scratch::kListVolumes, {.name = own_ ? "" : plan_.volume}, kMetaPatience);
  }

  // A cluster that is about to end is drained whole, since the command may have made volumes.
  Result<void> drain() {
    if (!own_ && plan_.volume.empty()) {
      return {};
    }
    const scratch::VolumesData listed = TRY(list_volumes());
    Result<void> outcome;
    for (size_t i = 0; i < std::min(listed.volumes.size(), listed.states.size()); ++i) {
      if (!listed.volumes[i].target.empty() && !listed.states[i].is_read_only) {
        const Result<void> drained = drain(listed.volumes[i], listed.states[i]);
        outcome = outcome ? drained : outcome;
      }
    }
    return outcome;
  }

  Result<void> drain(const scratch::VolumeData& volume, const scratch::VolumeStateData& state) {
    const Fd nowhere = TRY(open_file("/dev/null", O_WRONLY));
    const Words words =
        TRY(own_command({"drain", "--cluster", file_.path, "--wait", "--timeout",
                         fmt::format("{}", options_.drain_timeout / 1.0s), volume.name}));
    if (TRY(relay_.run_sheltered({.words = words, .output = nowhere.get()})) != 0) {
      return fail(Errc::io, "the volume {} has data that is not at {}", volume.name,
                  quote(volume.target));
    }
    if ((own_ || state.mounts.empty()) && state.unclosed_files > unclosed_before_) {
      return fail(Errc::io,
                  "changes to {} of the volume {} were never closed or synced, and are not drained",
                  count_of(state.unclosed_files - unclosed_before_, "file"), volume.name);
    }
    return {};
  }

  [[nodiscard]] std::string way_to_data() const {
    if (pool_.empty()) {
      return "The volume is kept, and the next run with its target drains it. " +
             own_->way_to_drain();
    }
    return fmt::format(
        "Its data is kept, in {} on each node. To get at it, start stokefs meta and stokefs store "
        "on the folders there.",
        quote(pool_.front()));
  }

  const RunOptions& options_;
  Relay relay_;
  const Place place_ = Place::here();
  Words pool_;
  std::unique_ptr<OwnCluster> own_;
  ClusterFile file_;
  MountPlanData plan_;
  uint64_t unclosed_before_ = 0;
  std::string preload_;
  bool keeps_data_ = false;
  std::unique_ptr<AgentGroup> agents_;
  PointClaim claim_;
  std::unique_ptr<NodeMounts> mounts_;
  std::optional<Sentinel> sentinel_;
  std::optional<Service> drainer_;
};

}  // namespace

Ran run(const RunOptions& options) {
  if (const auto found = find_program(options.command.front()); !found) {
    return {kNotFound, found};
  }
  return Run(options).run();
}

}  // namespace stokefs::job
