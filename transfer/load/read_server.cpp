#include "transfer/load/read_server.h"

namespace stokefs::loader {
namespace {

// The ranges of one request, which is answered when the last has been read.
struct Answer {
  std::shared_ptr<Exchange> exchange;
  wire::ReadReplyData reply;
  std::vector<Buffer> blocks;
  size_t unfinished = 0;
  std::optional<Error> to_repeat;

  void fill(size_t range, const Result<Buffer>& sealed) {
    if (sealed) {
      blocks[range] = *sealed;
    } else if (const Error& error = sealed.error(); error.code == Errc::unavailable) {
      to_repeat = error.within("its loader cannot reach the source");
    } else {
      reply.outcomes[range] = {.code = static_cast<uint16_t>(error.code), .message = error.message};
    }
    if (--unfinished == 0) {
      exchange->reply(to_repeat ? *to_repeat : Result(reply), blocks);
    }
  }
};

}  // namespace

ReadServer::ReadServer(EventLoop& loop, Fetcher& fetcher, const wire::BackingData& backing,
                       bool encrypts)
    : fetcher_(fetcher),
      version_(backing.version),
      blobs_(backing.blobs),
      server_(loop, {.key = key_, .encrypts = encrypts}) {
  server_.handle(store_rpc::kRead, [this](const auto& request, const Buffer&,
                                          const auto& exchange) { read(request, exchange); });
}

Result<void> ReadServer::listen(Transport& tcp, const std::string& host) {
  info_.address = TRY(server_.listen(tcp, {.host = host})).text();
  return {};
}

void ReadServer::read(const wire::ReadRequestData& request,
                      const std::shared_ptr<Exchange>& exchange) {
  const size_t ranges = request.ranges.size();
  uint64_t blocks = 0;
  for (const wire::BlockRangeData& range : request.ranges) {
    blocks += range.count;
  }
  if (ranges == 0 || ranges > store_rpc::kMaxRangesPerRead ||
      blocks > store_rpc::kMaxBlocksPerRead) {
    exchange->refuse(fail(Errc::invalid, "the read has too many ranges or blocks, or none"));
    return;
  }
  exchange->reserve(blocks * kSealedBlockBytes);
  const auto answer = std::make_shared<Answer>(
      Answer{.exchange = exchange, .blocks = std::vector<Buffer>(ranges), .unfinished = ranges});
  answer->reply.outcomes.resize(ranges);
  for (size_t i = 0; i < ranges; ++i) {
    const wire::BlockRangeData& range = request.ranges[i];
    if (const auto number = planned_number(version_, blobs_, range.blob)) {
      fetcher_.read(*number, range.first, range.count, std::bind_front(&Answer::fill, answer, i));
    } else {
      answer->fill(i, fail(Errc::not_found, "the version has no such blob"));
    }
  }
}

}  // namespace stokefs::loader
