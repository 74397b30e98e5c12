#include <fcntl.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/profile_report.h"
#include "core/text.h"
#include "job/relay.h"

namespace stokefs::cli {
namespace {

constexpr size_t kSparkWidth = 60;

// The rate of fetching and writing, as a line of bars.
void print_rates(const observe::Recording& recording) {
  const auto& points = recording.points;
  const size_t step = divide_up(points.size() - 1, kSparkWidth);
  std::vector<double> rates;
  for (size_t first = 0; first + 1 < points.size(); first += step) {
    const auto& from = points[first];
    const auto& to = points[std::min(first + step, points.size() - 1)];
    rates.push_back(static_cast<double>(to.fetched_bytes + to.written_bytes - from.fetched_bytes -
                                        from.written_bytes) /
                    (to.seconds - from.seconds));
  }
  const double peak = std::ranges::max(rates);
  if (peak == 0) {
    return;
  }
  constexpr std::array kBlocks{" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  std::string line;
  for (const double rate : rates) {
    line += kBlocks.at(static_cast<size_t>(std::ceil(rate / peak * (kBlocks.size() - 1))));
  }
  fmt::print("\nFetched and written over time, up to {}/s\n|{}|\n",
             format_size(static_cast<uint64_t>(peak)), line);
}

void print_summary(const Profile& profile) {
  fmt::print("\n{}\n", title_of(profile));
  for (const ProfileTable& table : tables_of(profile)) {
    fmt::print("\n{}\n", table.title);
    print_table(table.rows);
  }
  print_rates(profile.recording);
  fmt::print("\n{}\n\n{}\n", kProfileCaveat, profile.verdict.sentence);
  for (const std::string& advice : profile.verdict.advice) {
    fmt::print("- {}\n", advice);
  }
}

class ProfileCommand final : public Command {
 public:
  std::vector<Option> options() override {
    return {text("PATH", "", path_, "A mount, or anything on one").required(),
            command_argument(profile_.command),
            text("--html", "FILE", page_, "Also write a page of plots"),
            flag("--json", json_, "Print JSON; the command's own output goes to standard error")};
  }

  Result<void> run(const ClusterChoice& /*choice*/) override {
    auto watcher = TRY(observe::Watcher::open(path_));
    profile_.point = watcher.point();
    if (!page_.empty()) {
      TRY(open_file(page_, O_WRONLY | O_CREAT, 0666));  // Better to fail now than after the job.
    }
    if (const auto found = job::find_program(profile_.command.front()); !found) {
      profile_.status = job::kNotFound;
      return found;
    }
    job::Relay relay;
    const auto recorder = TRY(observe::Recorder::start(std::move(watcher)));
    profile_.status =
        relay.run_command({.words = profile_.command, .output = json_ ? STDERR_FILENO : -1});
    profile_.recording = TRY(recorder->finish());
    profile_.verdict = judge(profile_.recording);
    json_ ? print_json(json_of(profile_)) : print_summary(profile_);
    if (page_.empty()) {
      return {};
    }
    const Fd file = TRY(open_file(page_, O_WRONLY | O_CREAT | O_TRUNC, 0666));
    return within("cannot write " + quote(page_),
                  write_at(file.get(), bytes_of(page_of(profile_)), 0));
  }

  [[nodiscard]] int exit_status() const override { return profile_.status; }

 private:
  std::string path_;
  std::string page_;
  bool json_ = false;
  Profile profile_;
};

}  // namespace

CommandEntry profile_command() {
  return {"profile", "Run a command, and say what it asked of a mount and what held it up",
          std::make_shared<ProfileCommand>()};
}

}  // namespace stokefs::cli
