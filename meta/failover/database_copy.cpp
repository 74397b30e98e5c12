#include "meta/failover/database_copy.h"

namespace stokefs {
namespace {

constexpr Duration kPagePatience = 5s;

}  // namespace

DatabaseCopy::DatabaseCopy(Transport& transport, const MetaDirectory& directory,
                           const Address& leader)
    : directory_(directory.path()),
      leader_(transport.loop(), directory.file().credential, "the leader",
              [&transport, leader] { return RpcClient::Route{&transport, leader}; }) {
  if (const Result<void> begun = begin(); !begun) {
    outcome_ = begun;
  }
}

Result<void> DatabaseCopy::begin() {
  std::error_code unknown;
  std::filesystem::remove_all(directory_ / kPartialCopyName, unknown);
  copy_ = TRY(Database::open(directory_ / kPartialCopyName));
  ask();
  return {};
}

void DatabaseCopy::ask() {
  leader_.call(meta_rpc::kBackup, request_, Clock::now() + kPagePatience,
               [this](Result<Reply<wire::BackupPageData>> reply) {
                 if (const auto taken = reply ? take(std::move(reply->body)) : reply.error();
                     !taken) {
                   outcome_ = taken;
                 }
               });
}

Result<void> DatabaseCopy::take(wire::BackupPageData page) {
  Batch batch;
  for (wire::KeyValueData& record : page.records) {
    request_.after = record.key;
    batch.put(std::move(record.key), std::move(record.value));
  }
  TRY(copy_->write_locally(batch, Durability::synced));
  if (!page.last) {
    ask();
    return {};
  }
  copy_.reset();
  TRY(checked(
      rename((directory_ / kPartialCopyName).c_str(), (directory_ / kWholeCopyName).c_str()),
      "cannot rename the copy in", directory_.native()));
  outcome_ = sync_directory(directory_);
  return {};
}

}  // namespace stokefs
