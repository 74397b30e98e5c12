#include "transfer/stage/stage.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "cli/output.h"
#include "cli/part.h"
#include "cli/progress_meter.h"
#include "core/text.h"
#include "meta/protocol/dataset_name.h"

namespace stokefs::cli {
namespace {

constexpr uint64_t kMaxJobs = 256;

Option globs(std::string name, std::vector<Glob>& patterns, std::string help) {
  return {.name = std::move(name),
          .value_name = "GLOB",
          .help = std::move(help),
          .take = [&patterns](const std::string& given) -> Result<void> {
            patterns.push_back(TRY(Glob::parse(given)));
            return {};
          },
          .most = kAnyNumber};
}

class Stage final : public Command {
 public:
  std::vector<Option> options() override {
    Option words =
        texts("SOURCE... NAME", "", words_,
              "Folders, files, s3://bucket/prefix, or - for a tar; then the dataset's name");
    words.least = 2;
    Overrides& overrides = options_.overrides;
    return {
        words,
        flag("--unpack", options_.unpack, "Stage what is in the sources that are tars or zips"),
        flag("--unpack-nested", options_.unpack_nested,
             "Also open the archives within sources, each as a folder"),
        size("--max-unpacked", options_.max_unpacked_bytes, 1,
             "What one archive may expand to (default 8 GiB plus 100 times its size)"),
        text("--endpoint", "URL", options_.endpoint, "The S3 service, if it is not AWS"),
        flag("--follow-links", options_.follow_links,
             "Stage what symbolic links point to, in place of the links"),
        globs("--include", options_.includes, "Take only what matches one of these"),
        globs("--exclude", options_.excludes, "Leave out what matches one of these"),
        text("--files-from", "LIST", options_.files_from,
             "Take only the paths in this file, or with - on standard input"),
        flag("-0,--null", options_.is_nul_separated, "Zero bytes separate the list's paths"),
        {.name = "--chmod",
         .value_name = "MODE",
         .help = "Change the modes, as in a+rX or D755,F644",
         .take = std::bind_front(&Overrides::add_modes, &overrides),
         .most = kAnyNumber},
        {"--chown", "USER[:GROUP]", "Give everything this owner",
         std::bind_front(&Overrides::set_owner, &overrides)},
        flag("--replace", options_.replace,
             "Allow another source than the newest version had, or under half its files"),
        flag("--on-demand", options_.on_demand,
             "Only list the sources; stokefs load or stokefs run then fetches the data"),
        flag("--checksum", options_.checksum, "Read every file, whatever its times or ETag say"),
        flag("--repack", options_.repack, "Send everything, and share nothing with older versions"),
        flag("--dry-run", options_.dry_run, "Only tell what would be sent, and whether it fits"),
        part_option(options_.part, options_.parts).excluding("--dry-run"),
        count("--jobs", jobs_, kMaxJobs, "How many files to list or read at once (default 32)"),
        flag("--evict", options_.evict,
             "Make room by removing the least recently used versions, unless in use or pinned"),
        duration("--ttl", options_.ttl_s,
                 "Remove this version so long after its last use, as in 7d"),
        replicas_option(options_.replicas,
                        "Copies to keep, on different stores (default: the cluster's)"),
        transport_option(options_.transport),
        seconds("--timeout", options_.timeout,
                "How long to wait for a silent server or a missing part"),
        json_flag(json_)};
  }

  [[nodiscard]] Result<void> check() const override {
    if (options_.on_demand && (options_.unpack || options_.unpack_nested || options_.checksum ||
                               options_.dry_run || options_.parts > 1)) {
      return fail(Errc::invalid,
                  "--on-demand reads no file, so it cannot go with --unpack, --checksum, --dry-run "
                  "or --part");
    }
    return {};
  }

  Result<void> run(const ClusterChoice& choice) override {
    options_.name = words_.back();
    options_.sources.assign(words_.begin(), words_.end() - 1);
    options_.unpack = options_.unpack || options_.unpack_nested;
    options_.jobs = jobs_.value_or(options_.jobs);
    TRY(check_dataset_name(options_.name));
    raise_descriptor_limit();
    ProgressMeter meter(options_.dry_run ? "looking" : "staging");
    const auto staged = TRY(
        within("cannot stage " + quote(options_.name), stage(TRY(choice.read()), options_, meter)));
    const std::string summary = meter.finish(staged.files, staged.bytes);
    if (json_) {
      print_json(json_of(staged));
    } else if (options_.dry_run) {
      print_forecast(staged);
    } else {
      print_outcome(staged, summary);
    }
    if (!staged.obstacle.empty()) {
      return fail(Errc::no_space, "{} would not fit: {}", quote(options_.name), staged.obstacle);
    }
    return {};
  }

 private:
  [[nodiscard]] Json json_of(const Staged& staged) const {
    Json json{{"name", options_.name},
              {"version", staged.version > 0 ? Json(staged.version) : Json()},
              {"files", staged.files},
              {"bytes", staged.bytes},
              {"bytes_sent", options_.dry_run ? 0 : staged.bytes_sent},
              {"digest", digest_json(staged.digest)},
              {"replicas", staged.replicas},
              {"transport", staged.transport},
              {"unchanged", staged.is_unchanged},
              {"on_demand", staged.is_on_demand},
              {"evicted", options_.dry_run ? Json::array() : Json(staged.evicted)}};
    if (options_.dry_run) {
      json.update({{"bytes_to_send", staged.bytes_sent},
                   {"fits", staged.obstacle.empty()},
                   {"to_evict", staged.evicted}});
    }
    return json;
  }

  void print_forecast(const Staged& staged) const {
    if (staged.is_unchanged) {
      fmt::print("{}@{} is up to date; nothing would be sent\n", options_.name, staged.version);
      return;
    }
    fmt::print("would send {} of {}, in {}\n", format_size(staged.bytes_sent),
               format_size(staged.bytes), count_of(staged.files, "file"));
    if (!staged.evicted.empty()) {
      fmt::print("it fits, after evicting {}\n", fmt::join(staged.evicted, ", "));
    } else {
      fmt::print("it {}\n", staged.obstacle.empty() ? "fits" : "does not fit");
    }
  }

  void print_outcome(const Staged& staged, std::string_view summary) const {
    if (staged.is_unchanged) {
      fmt::print(stderr, "nothing has changed: {}, {}\n", count_of(staged.files, "file"),
                 format_size(staged.bytes));
    } else if (staged.is_on_demand) {
      fmt::print(stderr, "listed {}, {}\n", count_of(staged.files, "file"),
                 format_size(staged.bytes));
    } else {
      fmt::print(stderr, "staged {}; sent {}\n", summary, format_size(staged.bytes_sent));
    }
    if (staged.is_on_demand) {
      fmt::print(stderr, "its data comes while stokefs run uses it, or with: stokefs load {}\n",
                 options_.name);
    }
    fmt::print("{}@{}\n", options_.name, staged.version);
  }

  std::vector<std::string> words_;
  StageOptions options_;
  std::optional<uint64_t> jobs_;
  bool json_ = false;
};

}  // namespace

CommandEntry stage_command() {
  return {"stage", "Copy folders, files, archives or an S3 prefix into a new version of a dataset",
          std::make_shared<Stage>()};
}

}  // namespace stokefs::cli
