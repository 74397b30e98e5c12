#include "cli/bench/bench.h"

#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/output.h"
#include "cli/progress_meter.h"
#include "core/text.h"

namespace stokefs::cli {
namespace {

constexpr uint64_t kShapeBytes = 512 * kMiB;
constexpr uint64_t kShapeFiles = 20'000;
constexpr std::array kFileSizes{4 * kKiB, 110 * kKiB, 3 * kMiB, 128 * kMiB};

using Rows = std::vector<std::pair<std::string, Measured>>;

std::string speed_in_words(const Measured& measured, std::optional<double> seconds) {
  if (!seconds) {
    return "-";
  }
  return fmt::format(
      "{:.0f} files/s, {}/s", static_cast<double>(measured.files) / *seconds,
      format_size(static_cast<uint64_t>(static_cast<double>(measured.bytes) / *seconds)));
}

void print_rows(const Rows& rows) {
  std::vector<std::vector<std::string>> table{{"DATASET", "STEP", "SPEED", "NOTE"}};
  for (const auto& [name, each] : rows) {
    const double gibibytes = static_cast<double>(std::max<uint64_t>(each.bytes, 1)) / kGiB;
    table.push_back({name, "cold epoch", speed_in_words(each, each.cold_seconds),
                     fmt::format("mount CPU {:.2f} s/GiB, {:.3f} s/1000 files",
                                 each.mount_cpu_seconds / gibibytes,
                                 each.mount_cpu_seconds * 1000 / static_cast<double>(each.files))});
    table.push_back({"", "warm epoch", speed_in_words(each, each.warm_seconds), ""});
    if (each.local_seconds) {
      table.push_back({"", "local disk", speed_in_words(each, each.local_seconds),
                       fmt::format("the cold epoch is {:.2f} x this",
                                   *each.local_seconds / each.cold_seconds)});
      table.push_back({"", "staging", speed_in_words(each, each.stage_seconds), ""});
    }
  }
  print_table(table);
}

Json json_of(const Rows& rows) {
  const auto or_null = [](std::optional<double> value) { return value ? Json(*value) : Json(); };
  Json all = Json::array();
  for (const auto& [name, each] : rows) {
    all.push_back({{"dataset", name},
                   {"files", each.files},
                   {"bytes", each.bytes},
                   {"cold_seconds", each.cold_seconds},
                   {"warm_seconds", each.warm_seconds},
                   {"mount_cpu_seconds", each.mount_cpu_seconds},
                   {"local_seconds", or_null(each.local_seconds)},
                   {"stage_seconds", or_null(each.stage_seconds)}});
  }
  return all;
}

class Bench final : public Command {
 public:
  std::vector<Option> options() override {
    return {
        text("NAME[@N]", "", dataset_, "Read this dataset (default: made-up ones)"),
        size("--size", file_bytes_, 1, "Of each made-up file (default: 4K, 110K, 3M and 128M)")
            .excluding("NAME"),
        count("--files", files_, 100'000'000,
              "How many to make up (default: 512 MiB of them, up to 20000), or the most to read "
              "of NAME"),
        count("--readers", readers_, 1024, "How many threads read (default 4)"),
        count("--runs", runs_, 1000, "How many runs to take the median of (default 3)"),
        text("--dir", "DIR", directory_, "On the local disk to compare with (default /var/tmp)"),
        seconds("--timeout", options_.timeout, "How long to wait for a silent server"),
        json_flag(json_)};
  }

  Result<void> run(const ClusterChoice& choice) override {
    options_.directory = directory_;
    options_.readers = readers_.value_or(options_.readers);
    options_.runs = runs_.value_or(options_.runs);
    const auto rows = TRY(within("cannot measure", measure(TRY(choice.read()))));
    if (json_) {
      print_json({{"readers", options_.readers}, {"runs", options_.runs}, {"rows", json_of(rows)}});
    } else {
      fmt::print("{}, medians of {}\n", count_of(options_.readers, "reader"),
                 count_of(options_.runs, "run"));
      print_rows(rows);
    }
    return {};
  }

 private:
  [[nodiscard]] Result<Rows> measure(const ClusterFile& cluster) const {
    if (!dataset_.empty()) {
      fmt::print(stderr, "measuring {}\n", quote(dataset_));
      return Rows{
          {dataset_, TRY(bench_dataset(cluster, dataset_, files_.value_or(UINT64_MAX), options_))}};
    }
    Rows rows;
    for (const uint64_t bytes : file_bytes_ ? std::span<const uint64_t>(&*file_bytes_, 1)
                                            : std::span<const uint64_t>(kFileSizes)) {
      const Shape shape{files_.value_or(std::clamp<uint64_t>(kShapeBytes / bytes, 1, kShapeFiles)),
                        bytes};
      const std::string name = fmt::format("{} x {}", shape.files, format_size(bytes));
      fmt::print(stderr, "measuring {}\n", name);
      ProgressMeter meter("staging");
      rows.emplace_back(name, TRY(bench_shape(cluster, shape, options_, meter)));
    }
    return rows;
  }

  std::string dataset_;
  std::string directory_ = "/var/tmp";
  std::optional<uint64_t> file_bytes_;
  std::optional<uint64_t> files_;
  std::optional<uint64_t> readers_;
  std::optional<uint64_t> runs_;
  BenchOptions options_;
  bool json_ = false;
};

}  // namespace

CommandEntry bench_command() {
  return {"bench", "Measure how fast this node reads from the cluster", std::make_shared<Bench>()};
}

}  // namespace stokefs::cli
