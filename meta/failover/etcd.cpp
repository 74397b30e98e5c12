#include "meta/failover/etcd.h"

#include <openssl/evp.h>

#include <nlohmann/json.hpp>

#include "core/file.h"
#include "core/text.h"
#include "transport/http/http_client.h"

namespace stokefs {
namespace {

using EtcdJson = nlohmann::json;

// Short, so that a dead member is soon left. It doubles once calls have failed for longer than
// etcd's elections take.
constexpr Duration kEtcdPatience = 700ms;
constexpr size_t kFailuresPerDoubling = 6;
constexpr size_t kMostDoublings = 2;
constexpr Duration kCompactionPatience = 3s;
constexpr size_t kShownReplyBytes = 200;

std::string to_base64(std::string_view bytes) {
  std::string text((divide_up(bytes.size(), 3) * 4) + 1, '\0');
  text.resize(EVP_EncodeBlock(reinterpret_cast<uint8_t*>(text.data()), bytes_of(bytes).data(),
                              static_cast<int>(bytes.size())));
  return text;
}

// What is malformed comes out empty, and so fails to unseal.
std::string from_base64(std::string_view text) {
  std::string bytes(text.size(), '\0');
  const int length = EVP_DecodeBlock(reinterpret_cast<uint8_t*>(bytes.data()),
                                     bytes_of(text).data(), static_cast<int>(text.size()));
  const size_t padding = text.size() - (text.find_last_not_of('=') + 1);
  bytes.resize(minus_or_zero(std::max(length, 0), padding));
  return bytes;
}

EtcdJson json_of(const Etcd::Range& range) {
  EtcdJson json{{"key", to_base64(range.first)}, {"range_end", to_base64(range.end)}};
  if (range.limit > 0) {
    json["limit"] = std::to_string(range.limit);
  }
  return json;
}

EtcdJson json_of(const Etcd::Transaction& transaction) {
  EtcdJson json = EtcdJson::object();
  if (!transaction.guard.empty()) {
    json["compare"].push_back({{"key", to_base64(transaction.guard)},
                               {"target", "MOD"},
                               {"mod_revision", std::to_string(transaction.guard_revision)}});
  }
  for (const Etcd::Range& range : transaction.erased) {
    json["success"].push_back({{"request_delete_range", json_of(range)}});
  }
  for (const Etcd::Record& record : transaction.written) {
    json["success"].push_back(
        {{"request_put", {{"key", to_base64(record.key)}, {"value", to_base64(record.value)}}}});
  }
  for (const Etcd::Range& range : transaction.read) {
    json["success"].push_back({{"request_range", json_of(range)}});
  }
  for (const Etcd::Range& range : transaction.read_instead) {
    json["failure"].push_back({{"request_range", json_of(range)}});
  }
  return json;
}

// The gateway leaves out what is zero or empty, and gives large numbers as text. These throw if the
// reply has another shape.
int64_t number_in_reply(const EtcdJson& json, const char* name) {
  return parse_number<int64_t>(json.value(name, "")).value_or(0);
}

Etcd::Outcome outcome_of(EtcdJson& reply) {
  Etcd::Outcome outcome{.has_succeeded = reply.value("succeeded", false),
                        .revision = number_in_reply(reply.at("header"), "revision")};
  for (EtcdJson& response : reply["responses"]) {
    for (const EtcdJson& record : response["response_range"]["kvs"]) {
      outcome.records.push_back({from_base64(record.value("key", "")),
                                 from_base64(record.value("value", "")),
                                 number_in_reply(record, "mod_revision")});
    }
  }
  return outcome;
}

class EtcdGateway final : public Etcd {
 public:
  explicit EtcdGateway(EtcdOptions options)
      : options_(std::move(options)), http_(options_.ca_file, never_) {}

  Result<Outcome> transact(const Transaction& transaction) override {
    const size_t turn = turn_;
    const size_t doublings = std::min(failures_ / kFailuresPerDoubling, kMostDoublings);
    const Deadline began = Clock::now();
    auto outcome = transact_at(url_at(turn), transaction, kEtcdPatience * (1U << doublings));
    if (!outcome) {
      turn_ = turn + 1;
      ++failures_;
    } else if (Clock::now() - began < kEtcdPatience / 2) {
      failures_ = 0;
    }
    return outcome;
  }

  Result<void> compact(int64_t revision) override {
    TRY(post(url_at(turn_), "/v3/kv/compaction", {{"revision", std::to_string(revision)}},
             kCompactionPatience));
    return {};
  }

 private:
  [[nodiscard]] const std::string& url_at(size_t turn) const {
    return options_.urls[turn % options_.urls.size()];
  }

  Result<Outcome> transact_at(const std::string& url, const Transaction& transaction,
                              Duration patience) {
    const std::string reply = TRY(post(url, "/v3/kv/txn", json_of(transaction), patience));
    try {
      EtcdJson parsed = EtcdJson::parse(reply);
      return outcome_of(parsed);
    } catch (const EtcdJson::exception&) {
      return fail(Errc::unavailable, "{} does not answer as etcd does: {}", url,
                  quote(reply.substr(0, kShownReplyBytes)));
    }
  }

  Result<std::string> post(const std::string& url, const char* path, const EtcdJson& json,
                           Duration patience) {
    const std::string body = json.dump();
    auto response = http_.perform({.method = "POST",
                                   .origin = url,
                                   .path = path,
                                   .headers = {"Content-Type: application/json", "Expect:"},
                                   .body = bytes_of(body),
                                   .connect_time = patience,
                                   .silence = 2 * patience,
                                   .whole_time = patience,
                                   .avoids_proxy = true,
                                   .certificate_file = options_.certificate_file,
                                   .key_file = options_.key_file});
    if (!response) {
      return fail(Errc::unavailable, "cannot use etcd at {}", response.error().message);
    }
    if (response->status == 404) {
      return fail(Errc::unavailable,
                  "{} has no API of etcd: is that its client port, usually 2379?", url);
    }
    if (response->status != 200) {
      return fail(Errc::unavailable, "etcd at {} answers with status {}: {}", url, response->status,
                  quote(response->body.substr(0, kShownReplyBytes)));
    }
    return std::move(response->body);
  }

  EtcdOptions options_;
  CancelToken never_;
  HttpClient http_;
  std::atomic<size_t> turn_ = 0;
  std::atomic<size_t> failures_ = 0;  // Since the last quick answer.
};

}  // namespace

Result<std::shared_ptr<Etcd>> open_etcd(const EtcdOptions& options) {
  EtcdOptions checked = options;
  for (std::string& url : checked.urls) {
    HttpRequest parsed;
    const bool is_url = static_cast<bool>(parsed.set_url(url));
    if (!is_url || !parsed.origin.starts_with("http") || parsed.path != "/" ||
        url.find('@') != std::string::npos) {
      return fail(Errc::invalid,
                  "{} is not the URL of an etcd member.\nWrite it as in http://HOST:2379.",
                  quote(url));
    }
    url = parsed.origin;
  }
  if (checked.urls.empty()) {
    return fail(Errc::invalid, "--etcd names no member.\nWrite one as in http://HOST:2379.");
  }
  for (const std::string& file : {options.ca_file, options.certificate_file, options.key_file}) {
    if (!file.empty()) {
      TRY(read_small_file(file));
    }
  }
  return {std::make_shared<EtcdGateway>(std::move(checked))};
}

}  // namespace stokefs
