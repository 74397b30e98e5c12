// Lists, reads and writes the objects of an S3 bucket. Thread-safe; its calls block.
#pragma once

#include "transfer/s3/connection.h"

namespace stokefs {

struct S3Address {
  std::string bucket;
  std::string key;  // Or a prefix.

  static bool is_one(std::string_view text) { return text.starts_with("s3://"); }
  static Result<S3Address> parse(std::string_view text);
};

struct S3Object {
  std::string key;
  uint64_t size = 0;
  std::string etag;  // With its quotes.
  int64_t modified_unix_s = 0;
  std::string label;            // That it was written with. Listings lack it.
  bool seems_archived = false;  // Not every service's listing tells that it has been restored.
};

struct S3Page {
  std::vector<S3Object> objects;
  std::string next;  // Empty on the last.

  static Result<S3Page> parse(std::string_view xml);
};

class Bucket {
 public:
  Bucket(S3Settings settings, std::string name, Duration patience, const CancelToken& cancel_token)
      : name_(std::move(name)), connection_(std::move(settings), name_, patience, cancel_token) {}

  Result<void> list(const std::string& prefix,
                    const std::function<Result<void>(const S3Object&)>& visit);
  Result<S3Page> list_page(const std::string& prefix, const std::string& token = {});
  Result<S3Object> find(const std::string& key);

  // Errc::conflict or not_found if the object is no longer as it was listed.
  Result<void> read(const S3Object& object, uint64_t offset, MutableBytes into);

  struct Destination {
    std::string key;
    std::string label;    // Of letters and digits.
    bool is_new = false;  // Errc::conflict if the key is taken, where the service can tell.
  };
  Result<S3Object> put(const Destination& place, Bytes content);
  Result<S3Object> copy(const S3Object& object, const std::string& key);
  Result<void> remove(const std::string& key);

  // An object that is sent in parts, and appears only once it is finished.
  struct Upload {
    Destination place;
    std::string id;
    std::vector<std::string> etags;
  };
  Result<Upload> begin_upload(const Destination& place);
  // Parts count from 0, and may be sent side by side once `etags` has a place for each.
  Result<void> send_part(Upload& upload, size_t number, Bytes part);
  Result<S3Object> finish(const Upload& upload);
  Result<void> abort(const Upload& upload);

 private:
  Result<HttpResponse> ask_for_stored(S3Request request);
  Result<HttpResponse> write(S3Request request, const Destination& place);

  std::string name_;
  S3Connection connection_;
  std::atomic<bool> takes_conditions_ = true;
};

}  // namespace stokefs
