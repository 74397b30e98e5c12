// An S3 prefix as a target. Only its own three files include this.
//
// S3 cannot rename, and a copy takes time. So an object whose key is free is announced and then
// written there at once; only the others are staged, and copied into place. Each has its content's
// id as its label, so an object with no label is someone else's.
#pragma once

#include "transfer/drain/target.h"
#include "transfer/s3/bucket.h"

namespace stokefs::drain {

class S3Target final : public Target {
 public:
  S3Target(const S3Settings& settings, const S3Address& address, Duration patience,
           const CancelToken& cancel_token, Progress& progress);

  [[nodiscard]] bool is_directory() const override { return false; }
  Result<void> make() override { return {}; }
  Result<bool> is_empty() override;

  Result<std::optional<Found>> look(const std::string& path, uint32_t mode) override;
  Result<bool> has_folder(const std::string& path) override;

  Result<std::vector<RecordFile>> list_record() override;
  Result<void> read_record(const RecordFile& file, MutableBytes start) override;
  Result<void> write_finished_record(const RecordFile& file, Bytes bytes) override;
  Result<void> clear_away(std::span<const RecordFile> files, uint64_t round) override;
  Result<void> commit(uint64_t number, Bytes record) override;

  // In s3_staging.cpp and s3_finishing.cpp.
  Result<void> stage(RoundPlan& plan, const Transfer& transfer) override;
  Result<void> finish(Record& record) override;

 private:
  class Stager;
  class Finisher;

  // Objects up to this size may be markers, so they appear one after another, in order.
  static constexpr uint64_t kMaxWholeBytes = 1 * kMiB;

  static Result<void> check_key(const std::string& key);
  [[nodiscard]] std::string key_of(std::string_view path, uint32_t mode) const;
  Result<std::optional<S3Object>> find(const std::string& key);
  Result<bool> has_any(const std::string& prefix);
  Result<void> remove(const std::string& key);
  Result<void> set_aside(const S3Object& object, const std::string& path, uint32_t mode);
  Result<S3Object> own_outcome(const Bucket::Destination& place, Result<S3Object> outcome);

  // Errc::conflict if the record has a rival's file. It trusts a recent check.
  Result<void> check_no_record(Deadline& checked,
                               const std::function<bool(const RecordFile&)>& is_rival);

  std::string prefix_;
  std::string record_;  // The prefix of its keys.
  Bucket bucket_;
  PartCopiers parts_;

  // For aborting uploads, which is worth a short try even after a stop signal.
  CancelToken never_;
  Bucket sweeper_;
  std::atomic<bool> can_sweep_ = true;
};

Found found_of(const S3Object& object, uint32_t mode);

}  // namespace stokefs::drain
