// Simulates many clients of a cluster in one process. Each has its own connections, watches the
// catalog, reports its use, fetches its own copy of the index and reads whole files at random, one
// after another, as a mount does. Prints one JSON object.
//
//   crowd CLUSTER_FILE DATASET CLIENTS SECONDS
#include <algorithm>
#include <random>

#include "client/index.h"
#include "core/text.h"
#include "meta/protocol/dataset_name.h"

namespace stokefs {
namespace {

constexpr Duration kPatience = 60s;
using Seconds = std::chrono::duration<double>;

struct Totals {
  size_t ready = 0;  // Clients that have read a file.
  size_t errors = 0;
  std::vector<Duration> waits;
};

class Client {
 public:
  Client(Transports& transports, const ClusterFile& file, std::string name, Totals& totals)
      : name_(std::move(name)),
        totals_(totals),
        meta_(transports.tcp(), file),
        stores_(transports, meta_, file.credential),
        next_use_(transports.loop()) {
    watch({});
  }

  uint64_t reads = 0;

 private:
  void watch(const Id& known) {
    meta_.call(meta_rpc::kWatch, {.known = known}, Clock::now() + kPatience,
               [this](const auto& reply) {
                 const auto version =
                     reply ? VersionName{.name = name_}.find(reply->body.versions) : reply.error();
                 if (!version) {
                   ++totals_.errors;
                   return;
                 }
                 stores_.set_addresses(reply->body.stores);
                 if (!index_) {
                   index_ = std::make_shared<Index>(meta_, source_of(stores_), segments_, *version);
                   report_use();
                   read_one();
                 }
                 watch(reply->body.revision);
               });
  }

  void report_use() {
    meta_.call(meta_rpc::kUse, {.client = id_, .host = "crowd", .versions = {index_->version().id}},
               Clock::now() + kPatience,
               [this](const auto& reply) { totals_.errors += reply ? 0 : 1; });
    next_use_.start(meta_rpc::kUseInterval, [this] { report_use(); });
  }

  void read_one() {
    const Deadline start = Clock::now();
    const auto position = static_cast<uint32_t>(dice_() % index_->version().entries);
    index_->query([position](IndexView& view) { return view.at(position); }, start + kPatience,
                  [this, start](const Result<Node>& node) {
                    if (!node) {
                      ++totals_.errors;
                    } else if (node->home->segment.has_data(node->position)) {
                      fetch(*node, start);
                    } else {
                      read_one();
                    }
                  });
  }

  void fetch(const Node& file, Deadline start) {
    const wire::Entry& entry = file.entry();
    stores_.read(file.home->ranges(entry.data(), entry.data() + entry.size()), Lane::demand,
                 start + kPatience, [this, start](const Result<Buffer>& data) {
                   totals_.errors += data ? 0 : 1;
                   totals_.ready += ++reads == 1 ? 1 : 0;
                   totals_.waits.push_back(Clock::now() - start);
                   read_one();
                 });
  }

  Id id_ = Id::random();
  std::string name_;
  Totals& totals_;
  std::mt19937_64 dice_{id_.low};
  MetaClient meta_;
  StoreClient stores_;
  SegmentCache segments_{4 * kMiB};
  std::shared_ptr<Index> index_;
  Timer next_use_;
};

Result<void> simulate(const Path& cluster_file, const std::string& name, size_t count,
                      Duration time) {
  raise_descriptor_limit();
  const ClusterFile file = TRY(ClusterFile::read(cluster_file));
  const auto loop = TRY(EventLoop::create());
  Transports transports(*loop);
  Totals totals;
  std::deque<Client> clients;
  const Deadline start = Clock::now();
  while (clients.size() < count) {
    clients.emplace_back(transports, file, name, totals);
  }
  loop->run_until([&] { return totals.ready == count || totals.errors > 0; });
  const Seconds starting = Clock::now() - start;

  totals.waits.clear();
  std::vector<uint64_t> reads(count);
  std::ranges::transform(clients, reads.begin(), &Client::reads);
  loop->run_for(time);
  if (totals.waits.empty()) {
    return fail(Errc::io, "nothing was read, and there were {} errors", totals.errors);
  }
  std::ranges::transform(clients, reads, reads.begin(), std::minus(), &Client::reads);
  std::ranges::sort(totals.waits);
  fmt::print(
      R"({{"starting_seconds": {}, "reads": {}, "fewest_reads": {}, "errors": {}, "p99_seconds": {}}})"
      "\n",
      starting.count(), totals.waits.size(), std::ranges::min(reads), totals.errors,
      Seconds(totals.waits[totals.waits.size() * 99 / 100]).count());
  return {};
}

}  // namespace
}  // namespace stokefs

int main(int count, char** words) try {
  using namespace stokefs;
  const auto clients = count == 5 ? parse_number<size_t>(words[3]) : std::nullopt;
  const auto seconds = count == 5 ? parse_number<int>(words[4]) : std::nullopt;
  const Result<void> outcome =
      clients && seconds ? simulate(words[1], words[2], *clients, *seconds * 1s)
                         : fail(Errc::invalid, "usage: crowd CLUSTER_FILE DATASET CLIENTS SECONDS");
  if (!outcome) {
    fmt::print(stderr, "crowd: {}\n", outcome.error().message);
  }
  return outcome ? 0 : 1;
} catch (...) {
  return 1;
}
