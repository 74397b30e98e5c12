#include "transfer/s3/bucket.h"

#include <algorithm>
#include <ctime>
#include <pugixml.hpp>
#include <sstream>

#include "core/task_group.h"
#include "core/text.h"

namespace stokefs {
namespace {

// Else libcurl would call it a form.
constexpr const char* kBinary = "Content-Type: application/octet-stream";

constexpr std::string_view kLabelHeader = "x-amz-meta-stokefs";
constexpr uint64_t kMaxCopyBytes = 5 * kGiB;
constexpr uint64_t kCopiedPartBytes = 1 * kGiB;
constexpr size_t kCopiedPartsAtOnce = 8;

std::vector<std::string> headers_for(const Bucket::Destination& place) {
  std::vector<std::string> headers{kBinary};
  if (!place.label.empty()) {
    headers.push_back(fmt::format("{}: {}", kLabelHeader, place.label));
  }
  return headers;
}

Error malformed() {
  return fail(Errc::io, "the answer is not an S3 listing.\nCheck --endpoint.");
}

// As a form's values are: a plus sign is a space.
Result<std::string> url_decoded(std::string_view text) {
  std::string decoded;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '%') {
      decoded += text[i] == '+' ? ' ' : text[i];
      continue;
    }
    const auto byte = parse_number<uint8_t>(text.substr(i + 1, 2), 16);
    if (!byte) {
      return malformed();
    }
    decoded += static_cast<char>(*byte);
    i += 2;
  }
  return decoded;
}

int64_t parse_time(const char* text, const char* format) {
  tm parts{};
  return strptime(text, format, &parts) != nullptr ? timegm(&parts) : 0;
}

// Some services leave the quotes out of listings.
std::string quoted_etag(std::string_view etag) {
  std::string plain(etag);
  std::erase_if(plain, [](unsigned char c) { return c == '"' || c < ' '; });
  return plain.empty() ? plain : '"' + plain + '"';
}

bool is_archive_class(std::string_view storage_class) {
  return storage_class == "GLACIER" || storage_class == "DEEP_ARCHIVE";
}

bool is_archived(const pugi::xml_node& listed) {
  return is_archive_class(listed.child_value("StorageClass")) &&
         !listed.child("RestoreStatus").child("RestoreExpiryDate");
}

Result<std::string> etag_in(const HttpResponse& response, const char* result,
                            std::string_view work) {
  pugi::xml_document document;
  document.load_buffer(response.body.data(), response.body.size());
  if (!document.child(result)) {
    return fail(Errc::io, "S3 did not finish {}: {}", work,
                quote(document.child("Error").child_value("Message")));
  }
  return quoted_etag(document.child(result).child_value("ETag"));
}

}  // namespace

Result<S3Address> S3Address::parse(std::string_view text) {
  const std::string_view rest =
      text.substr(is_one(text) ? std::string_view("s3://").size() : text.size());
  const std::string_view bucket = rest.substr(0, rest.find('/'));
  if (bucket.empty() || percent_encoded(bucket, false) != bucket || bucket.starts_with('.')) {
    return fail(Errc::invalid, "{} names no bucket; write it like s3://bucket/prefix", quote(text));
  }
  return S3Address{std::string(bucket),
                   std::string(rest.substr(std::min(rest.size(), bucket.size() + 1)))};
}

Result<S3Page> S3Page::parse(std::string_view xml) {
  pugi::xml_document document;
  const bool is_xml = document.load_buffer(
      xml.data(), xml.size(),
      pugi::parse_escapes | pugi::parse_cdata | pugi::parse_ws_pcdata_single, pugi::encoding_utf8);
  const pugi::xml_node result = document.child("ListBucketResult");
  if (!is_xml || !result) {
    return malformed();
  }
  S3Page page;
  const bool is_encoded = std::string_view(result.child_value("EncodingType")) == "url";
  for (const pugi::xml_node& each : result.children("Contents")) {
    const auto size = parse_number<uint64_t>(each.child_value("Size"));
    const std::string key = each.child_value("Key");
    if (!size || key.empty()) {
      return malformed();
    }
    page.objects.push_back(
        {.key = is_encoded ? TRY(url_decoded(key)) : key,
         .size = *size,
         .etag = quoted_etag(each.child_value("ETag")),
         .modified_unix_s = parse_time(each.child_value("LastModified"), "%Y-%m-%dT%H:%M:%S"),
         .seems_archived = is_archived(each)});
  }
  if (result.child("IsTruncated").text().as_bool()) {
    page.next = result.child_value("NextContinuationToken");
    if (page.next.empty()) {
      return fail(Errc::unsupported, "the service cut the listing short, with no way to go on");
    }
  }
  return page;
}

Result<S3Page> Bucket::list_page(const std::string& prefix, const std::string& token) {
  S3Request request{.query = {{"list-type", "2"}, {"encoding-type", "url"}, {"prefix", prefix}},
                    .headers = {"x-amz-optional-object-attributes: RestoreStatus"}};
  if (!token.empty()) {
    request.query["continuation-token"] = token;
  }
  S3Page page = TRY(S3Page::parse(TRY(connection_.perform(request)).body));
  if (!std::ranges::all_of(page.objects,
                           [&](const S3Object& each) { return each.key.starts_with(prefix); })) {
    return malformed();
  }
  return page;
}

Result<void> Bucket::list(const std::string& prefix,
                          const std::function<Result<void>(const S3Object&)>& visit) {
  std::string token;
  while (true) {
    const S3Page page = TRY(list_page(prefix, token));
    for (const S3Object& object : page.objects) {
      TRY(visit(object));
    }
    if (page.next.empty()) {
      return {};
    }
    if (std::exchange(token, page.next) == page.next) {
      return fail(Errc::io, "the service gives the same page of the listing again and again");
    }
  }
}

// Google unpacks a gzip-encoded object, and ignores the range, unless the client takes gzip.
Result<HttpResponse> Bucket::ask_for_stored(S3Request request) {
  HttpResponse response = TRY(connection_.perform(request));
  if (response.headers["x-goog-stored-content-encoding"] != "gzip" ||
      response.headers["content-encoding"] == "gzip") {
    return response;
  }
  request.headers.emplace_back("Accept-Encoding: gzip");
  return connection_.perform(request);
}

Result<S3Object> Bucket::find(const std::string& key) {
  HttpResponse response = TRY(ask_for_stored({.key = key, .method = "HEAD"}));
  const auto size = parse_number<uint64_t>(response.headers["content-length"]);
  if (!size) {
    return fail(Errc::io, "S3 did not say how large it is");
  }
  return S3Object{.key = key,
                  .size = *size,
                  .etag = quoted_etag(response.headers["etag"]),
                  .modified_unix_s = parse_time(response.headers["last-modified"].c_str(),
                                                "%a, %d %b %Y %H:%M:%S"),
                  .label = response.headers[std::string(kLabelHeader)],
                  .seems_archived = is_archive_class(response.headers["x-amz-storage-class"]) ||
                                    response.headers.contains("x-amz-archive-status")};
}

Result<void> Bucket::read(const S3Object& object, uint64_t offset, MutableBytes into) {
  const std::string range = fmt::format("{}-{}", offset, offset + into.size() - 1);
  S3Request request{.key = object.key, .headers = {"Range: bytes=" + range}, .into = into};
  if (!object.etag.empty()) {
    request.headers.push_back("If-Match: " + object.etag);
  }
  HttpResponse response = TRY(ask_for_stored(std::move(request)));
  // Not every service honours If-Match.
  const std::string etag = quoted_etag(response.headers["etag"]);
  const std::string& given = response.headers["content-range"];
  if ((!etag.empty() && !object.etag.empty() && etag != object.etag) ||
      (!given.empty() && !given.ends_with(fmt::format("/{}", object.size)) &&
       !given.ends_with("/*"))) {
    return fail(Errc::conflict, "it has been replaced");
  }
  const bool is_in_place = response.status == 206 ? given.starts_with("bytes " + range + "/")
                                                  : into.size() == object.size;
  if (!is_in_place || response.received_bytes != into.size()) {
    return fail(Errc::io, "S3 did not give the bytes that it was asked for, {}", range);
  }
  return {};
}

// Some services answer the condition with 501.
Result<HttpResponse> Bucket::write(S3Request request, const Destination& place) {
  if (place.is_new && takes_conditions_) {
    request.headers.emplace_back("If-None-Match: *");
    Result<HttpResponse> response = connection_.perform(request);
    if (response || response.error().code != Errc::unsupported) {
      return response;
    }
    takes_conditions_ = false;
    request.headers.pop_back();
  }
  return connection_.perform(request);
}

Result<S3Object> Bucket::put(const Destination& place, Bytes content) {
  HttpResponse response = TRY(write(
      {.key = place.key, .headers = headers_for(place), .method = "PUT", .body = content}, place));
  return S3Object{.key = place.key,
                  .size = content.size(),
                  .etag = quoted_etag(response.headers["etag"]),
                  .label = place.label};
}

Result<S3Object> Bucket::copy(const S3Object& object, const std::string& key) {
  const std::string source =
      fmt::format("x-amz-copy-source: /{}/{}", name_, percent_encoded(object.key, true));
  if (object.size <= kMaxCopyBytes) {
    const HttpResponse response = TRY(connection_.perform(
        {.key = key, .headers = {kBinary, source}, .method = "PUT", .is_slow = true}));
    return S3Object{.key = key,
                    .size = object.size,
                    .etag = TRY(etag_in(response, "CopyObjectResult", "a copy"))};
  }
  Upload upload = TRY(begin_upload({.key = key, .label = object.label}));
  upload.etags.resize(divide_up(object.size, kCopiedPartBytes));
  CancelToken failure;
  TaskGroup tasks(failure, kCopiedPartsAtOnce);
  for (size_t number = 0; number < upload.etags.size(); ++number) {
    tasks.submit([&, number]() -> Result<void> {
      const uint64_t at = number * kCopiedPartBytes;
      const std::string range = fmt::format("x-amz-copy-source-range: bytes={}-{}", at,
                                            std::min(at + kCopiedPartBytes, object.size) - 1);
      const HttpResponse response = TRY(connection_.perform(
          {.key = key,
           .query = {{"partNumber", std::to_string(number + 1)}, {"uploadId", upload.id}},
           .headers = {kBinary, source, range},
           .method = "PUT",
           .is_slow = true}));
      upload.etags[number] = TRY(etag_in(response, "CopyPartResult", "a copy"));
      return {};
    });
  }
  const Result<void> parts = tasks.finish();
  Result<S3Object> copied = parts ? finish(upload) : parts.error();
  if (!copied) {
    std::ignore = abort(upload);
  }
  return copied;
}

Result<void> Bucket::remove(const std::string& key) {
  const Result<HttpResponse> response = connection_.perform({.key = key, .method = "DELETE"});
  // Google answers 404 for a key that is gone already, where AWS answers 204.
  return response || response.error().code == Errc::not_found ? Result<void>() : response.error();
}

Result<Bucket::Upload> Bucket::begin_upload(const Destination& place) {
  const HttpResponse response = TRY(connection_.perform({.key = place.key,
                                                         .query = {{"uploads", ""}},
                                                         .headers = headers_for(place),
                                                         .method = "POST"}));
  pugi::xml_document document;
  document.load_buffer(response.body.data(), response.body.size());
  const std::string id = document.child("InitiateMultipartUploadResult").child_value("UploadId");
  if (id.empty()) {
    return fail(Errc::io, "S3 did not begin an upload");
  }
  return Upload{.place = place, .id = id};
}

Result<void> Bucket::send_part(Upload& upload, size_t number, Bytes part) {
  HttpResponse response = TRY(connection_.perform(
      {.key = upload.place.key,
       .query = {{"partNumber", std::to_string(number + 1)}, {"uploadId", upload.id}},
       .headers = {kBinary},
       .method = "PUT",
       .body = part}));
  upload.etags.at(number) = quoted_etag(response.headers["etag"]);
  return {};
}

Result<S3Object> Bucket::finish(const Upload& upload) {
  pugi::xml_document document;
  pugi::xml_node parts = document.append_child("CompleteMultipartUpload");
  for (size_t i = 0; i < upload.etags.size(); ++i) {
    pugi::xml_node part = parts.append_child("Part");
    part.append_child("PartNumber").text() = std::to_string(i + 1).c_str();
    part.append_child("ETag").text() = upload.etags[i].c_str();
  }
  std::ostringstream stream;
  document.save(stream, "", pugi::format_raw);
  const std::string body = stream.str();
  const HttpResponse response = TRY(write({.key = upload.place.key,
                                           .query = {{"uploadId", upload.id}},
                                           .headers = {"Content-Type: application/xml"},
                                           .method = "POST",
                                           .body = bytes_of(body),
                                           .is_slow = true},
                                          upload.place));
  TRY(etag_in(response, "CompleteMultipartUploadResult", "an upload"));
  return find(upload.place.key);
}

Result<void> Bucket::abort(const Upload& upload) {
  TRY(connection_.perform(
      {.key = upload.place.key, .query = {{"uploadId", upload.id}}, .method = "DELETE"}));
  return {};
}

}  // namespace stokefs
