#include "cli/profile_report.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "core/text.h"

namespace stokefs::cli {
namespace {

using observe::Recording;

constexpr std::array kSizeBounds{4 * kKiB,   16 * kKiB, 64 * kKiB, 128 * kKiB,
                                 512 * kKiB, kMiB,      16 * kMiB};

double seconds_of_ns(uint64_t nanoseconds) {
  return static_cast<double>(nanoseconds) / 1e9;
}

double seconds_of_us(uint64_t microseconds) {
  return static_cast<double>(microseconds) / 1e6;
}

// A bucket's bound can be more than all the time that was waited.
double latency(const RequestCounts::Kind& kind, uint64_t rank) {
  return std::min(seconds_of_us(kind.microseconds.percentile(rank)), seconds_of_ns(kind.busy_ns));
}

double part(uint64_t some, uint64_t all) {
  return all == 0 ? 0 : static_cast<double>(some) / static_cast<double>(all);
}

uint64_t count_in(const Histogram& sizes, size_t band) {
  return sizes.count_up_to(kSizeBounds.at(band)) -
         (band == 0 ? 0 : sizes.count_up_to(kSizeBounds.at(band - 1)));
}

uint64_t random_reads(const RequestCounts& requests) {
  return minus_or_zero(requests.of(RequestKind::read).bytes.count(),
                       requests.first_reads + requests.sequential_reads);
}

ProfileTable requests_table(const Recording& recording) {
  ProfileTable table{"Requests",
                     {{"KIND", "COUNT", "BYTES", "WAITED", "SHARE", "P50", "P90", "P99", "MAX"}}};
  for (size_t i = 0; i < kRequestKindNames.size(); ++i) {
    const RequestCounts::Kind& kind = recording.requests.kinds.at(i);
    if (kind.microseconds.count() == 0) {
      continue;
    }
    table.bars.push_back(recording.share_of(kind.busy_ns));
    table.rows.push_back({kRequestKindNames.at(i), std::to_string(kind.microseconds.count()),
                          kind.bytes.sum == 0 ? "-" : format_size(kind.bytes.sum),
                          short_time(seconds_of_ns(kind.busy_ns)), percent(table.bars.back())});
    for (const uint64_t rank : {50, 90, 99, 100}) {
      table.rows.back().push_back(short_time(latency(kind, rank)));
    }
  }
  return table;
}

ProfileTable sizes_table(const RequestCounts& requests) {
  const Histogram& reads = requests.of(RequestKind::read).bytes;
  const Histogram& writes = requests.of(RequestKind::write).bytes;
  ProfileTable table{"Sizes", {{"UP TO", "READS", "WRITES"}}};
  for (size_t band = 0; band < kSizeBounds.size(); ++band) {
    if (const uint64_t both = count_in(reads, band) + count_in(writes, band); both > 0) {
      table.rows.push_back({format_size(kSizeBounds.at(band)),
                            std::to_string(count_in(reads, band)),
                            std::to_string(count_in(writes, band))});
      table.bars.push_back(part(both, reads.count() + writes.count()));
    }
  }
  return table;
}

ProfileTable order_table(const RequestCounts& requests) {
  ProfileTable table{"Order of reads", {{"PLACE", "READS", "SHARE"}}};
  for (const auto& [name, count] : {std::pair("a file's start", requests.first_reads),
                                    {"sequential", requests.sequential_reads},
                                    {"random", random_reads(requests)}}) {
    if (count > 0) {
      table.bars.push_back(part(count, requests.of(RequestKind::read).bytes.count()));
      table.rows.push_back({name, std::to_string(count), percent(table.bars.back())});
    }
  }
  return table;
}

ProfileTable data_table(const Recording& recording) {
  ProfileTable table{"Fetched and used", {{"DATA", "BYTES"}}};
  const uint64_t got = recording.got_bytes();
  for (const auto& [name, bytes] :
       {std::pair("fetched from the stores", recording.fetched_bytes),
        {"fetched from peers", recording.peer_fetched_bytes},
        {"sent to peers", recording.peer_served_bytes},
        {"read straight from the stores, under --intercept", recording.intercepted_bytes},
        {"taken from --cache-dir", recording.cache_hit_bytes},
        {"asked for by the kernel", recording.requests.of(RequestKind::read).bytes.sum},
        {"pushed into the page cache, perhaps unused", recording.pushed_bytes},
        {"read by the job, from any file or pipe, without mmap",
         recording.job_read_bytes.value_or(0)}}) {
    if (bytes > 0) {
      table.rows.push_back({name, format_size(bytes)});
      table.bars.push_back(
          part(bytes, std::max({got, bytes, recording.job_read_bytes.value_or(0)})));
    }
  }
  return table;
}

ProfileTable stores_table(const Recording& recording) {
  ProfileTable table{"Stores", {{"STORE", "ADDRESS", "BYTES", "BUSY"}}};
  for (const observe::StoreCountsData& store : recording.stores) {
    table.bars.push_back(recording.share_of(store.busy_ns));
    table.rows.push_back({std::to_string(store.number), store.address, format_size(store.bytes),
                          percent(table.bars.back())});
  }
  return table;
}

ProfileTable files_table(const Recording& recording) {
  ProfileTable table{"Files that were waited for longest",
                     {{"WAITED", "REQUESTS", "BYTES", "FILE"}}};
  for (const observe::FileCountsData& file : recording.files) {
    table.rows.push_back({short_time(seconds_of_ns(file.waited_ns)), std::to_string(file.requests),
                          format_size(file.bytes),
                          file.path.empty() ? "(removed)" : printable(file.path)});
  }
  return table;
}

Json requests_json(const RequestCounts::Kind& kind) {
  Json sizes = Json::array();
  for (size_t band = 0; band < kSizeBounds.size() && kind.bytes.sum > 0; ++band) {
    sizes.push_back({{"up_to_bytes", kSizeBounds.at(band)}, {"count", count_in(kind.bytes, band)}});
  }
  return {{"count", kind.microseconds.count()},
          {"bytes", kind.bytes.sum},
          {"waited_seconds", seconds_of_ns(kind.busy_ns)},
          {"p50_seconds", latency(kind, 50)},
          {"p90_seconds", latency(kind, 90)},
          {"p99_seconds", latency(kind, 99)},
          {"max_seconds", latency(kind, 100)},
          {"sizes", sizes}};
}

}  // namespace

std::string title_of(const Profile& profile) {
  return fmt::format("{} on {}: {}, exit status {}",
                     printable(fmt::format("{}", fmt::join(profile.command, " "))),
                     printable(profile.point.native()),
                     format_duration(profile.recording.seconds * 1s), profile.status);
}

std::vector<ProfileTable> tables_of(const Profile& profile) {
  const Recording& recording = profile.recording;
  std::vector tables{requests_table(recording),       sizes_table(recording.requests),
                     order_table(recording.requests), data_table(recording),
                     stores_table(recording),         files_table(recording)};
  std::erase_if(tables, [](const ProfileTable& each) { return each.rows.size() == 1; });
  return tables;
}

Json json_of(const Profile& profile) {
  const Recording& recording = profile.recording;
  const RequestCounts& requests = recording.requests;
  Json json{{"command", profile.command},
            {"mountpoint", profile.point.native()},
            {"exit_status", profile.status},
            {"seconds", recording.seconds},
            {"waited_share", recording.share_of(requests.busy_ns)},
            {"cause", profile.verdict.cause},
            {"verdict", profile.verdict.sentence},
            {"advice", profile.verdict.advice},
            {"caveat", kProfileCaveat},
            {"first_reads", requests.first_reads},
            {"sequential_reads", requests.sequential_reads},
            {"random_reads", random_reads(requests)},
            {"fetched_bytes", recording.fetched_bytes},
            {"peer_fetched_bytes", recording.peer_fetched_bytes},
            {"peer_served_bytes", recording.peer_served_bytes},
            {"cache_hit_bytes", recording.cache_hit_bytes},
            {"pushed_bytes", recording.pushed_bytes},
            {"job_read_bytes", recording.job_read_bytes ? Json(*recording.job_read_bytes) : Json()},
            {"stores", Json::array()},
            {"files", Json::array()},
            {"timeline", Json::array()}};
  for (size_t i = 0; i < kRequestKindNames.size(); ++i) {
    json["requests"][kRequestKindNames.at(i)] = requests_json(requests.kinds.at(i));
  }
  for (const observe::StoreCountsData& store : recording.stores) {
    json["stores"].push_back({{"number", store.number},
                              {"address", store.address},
                              {"bytes", store.bytes},
                              {"busy_seconds", seconds_of_ns(store.busy_ns)}});
  }
  for (const observe::FileCountsData& file : recording.files) {
    json["files"].push_back({{"path", file.path},
                             {"requests", file.requests},
                             {"bytes", file.bytes},
                             {"waited_seconds", seconds_of_ns(file.waited_ns)}});
  }
  for (const Recording::Point& point : recording.points) {
    json["timeline"].push_back({{"seconds", point.seconds},
                                {"fetched_bytes", point.fetched_bytes},
                                {"peer_fetched_bytes", point.peer_fetched_bytes},
                                {"requested_bytes", point.requested_bytes},
                                {"written_bytes", point.written_bytes},
                                {"waited_seconds", seconds_of_ns(point.busy_ns)}});
  }
  return json;
}

}  // namespace stokefs::cli
