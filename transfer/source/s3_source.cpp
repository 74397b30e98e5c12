#include <unistd.h>

#include <algorithm>

#include "core/hash.h"
#include "core/text.h"
#include "transfer/s3/bucket.h"
#include "transfer/source/path.h"
#include "transfer/source/source.h"

namespace stokefs {
namespace {

constexpr std::string_view kHadoopFolderMark = "_$folder$";

// A file's `extra` is its ETag; then a zero byte and its key, if the path does not give that.
class S3Source final : public Source {
 public:
  S3Source(S3Settings settings, S3Address address, Duration patience,
           const CancelToken& cancel_token)
      : address_(std::move(address)),
        prefix_(address_.key.empty() || address_.key.ends_with('/') ? address_.key
                                                                    : address_.key + "/"),
        bucket_(std::move(settings), address_.bucket, patience, cancel_token) {}

  [[nodiscard]] std::string identity() const override {
    const std::string url = url_of(address_.key);
    return url.substr(0, url.size() - (url.ends_with('/') ? 1 : 0));
  }

  [[nodiscard]] std::string locator() const override { return url_of(prefix_); }

  [[nodiscard]] std::string shown(std::string_view path) const override {
    return quote(url_of(prefix_ + std::string(path)));
  }

  [[nodiscard]] bool may_have(std::string_view path) override {
    if (path.empty() || path.ends_with(kFileSuffix)) {
      return true;
    }
    const std::string key = prefix_ + std::string(path);
    const auto page = bucket_.list_page(key);
    return !page || !page->next.empty() ||
           std::ranges::any_of(page->objects,
                               [&](const S3Object& object) {
                                 return object.key == key || object.key.starts_with(key + "/") ||
                                        object.key == key + std::string(kHadoopFolderMark);
                               }) ||
           !has_plain_keys_in(folder_of(path));
  }

  Result<void> list(const Selection& selection, TaskGroup& /*tasks*/, const Sink& sink) override {
    bool has_any = false;
    Result<void> added;
    std::vector<Found> held;
    const auto listed = bucket_.list(prefix_, [&](const S3Object& object) {
      has_any = true;
      return added = add(object, selection, held, sink);
    });
    TRY(Result<void>(added));
    for (const Found& found : held) {
      TRY(sink.add(found));
    }
    // One object may be readable where the bucket cannot be listed.
    if (!has_any && prefix_ != address_.key && (listed || listed.error().code == Errc::denied)) {
      const auto object = bucket_.find(address_.key);
      if (object) {
        prefix_ = folder_of(address_.key);
        return sink.add_lone_file(TRY(found_of(*object)));
      }
      if (listed && object.error().code != Errc::not_found) {
        return object.error().within("cannot read " + quote(identity()));
      }
    }
    TRY(within("cannot list " + quote(identity()), listed));
    return has_any ? Result<void>()
                   : fail(Errc::not_found, "there is no object at or under {}{}", quote(identity()),
                          address_.key.find('*') == std::string::npos
                              ? ""
                              : ".\nGive a prefix, and the pattern with --include.");
  }

  Result<void> read(std::span<const Read> reads) override {
    for (const auto& [file, offset, into] : reads) {
      const size_t zero = file->extra.find('\0');
      const size_t added = file->facts.is(Facts::renamed) ? kFileSuffix.size() : 0;
      const S3Object object{.key = zero == std::string::npos
                                       ? prefix_ + file->path.substr(0, file->path.size() - added)
                                       : file->extra.substr(zero + 1),
                            .size = file->facts.size,
                            .etag = file->extra.substr(0, zero)};
      if (const auto done = into.empty() ? Result<void>() : bucket_.read(object, offset, into);
          !done) {
        const Errc code = done.error().code;
        return code == Errc::conflict || code == Errc::not_found
                   ? changed_error(quote(url_of(object.key)))
                   : done.error().within("cannot read " + quote(url_of(object.key)));
      }
    }
    return {};
  }

 private:
  [[nodiscard]] std::string url_of(std::string_view key) const {
    return fmt::format("s3://{}/{}", address_.bucket, key);
  }

  // A key such as a//b cannot be told from its path. This goes by the first keys of the folder, or
  // of the nearest above it that has any.
  [[nodiscard]] bool has_plain_keys_in(std::string_view folder) {
    const auto page = bucket_.list_page(prefix_ + std::string(folder));
    if (page && page->objects.empty()) {
      return !folder.empty() && has_plain_keys_in(folder_of(folder.substr(0, folder.size() - 1)));
    }
    return page && std::ranges::all_of(page->objects, [this](const S3Object& object) {
             const auto found = found_of(object);
             return found && (S_ISDIR(found->facts.mode) || prefix_ + found->path == object.key);
           });
  }

  [[nodiscard]] Result<Found> found_of(const S3Object& object) const {
    std::string_view rest = std::string_view(object.key).substr(prefix_.size());
    const bool is_hadoop_mark = object.size == 0 && rest.ends_with(kHadoopFolderMark);
    rest.remove_suffix(is_hadoop_mark ? kHadoopFolderMark.size() : 0);
    const bool is_folder = is_hadoop_mark || name_of(rest).empty() || name_of(rest) == ".";
    auto path = clean_path(rest);
    Result<void> verdict = path ? check_path_limits(*path) : path.error();
    if (verdict && is_folder && object.size > 0) {
      verdict = fail(Errc::invalid, "has the name of a folder, and yet {}",
                     count_of(object.size, "byte"));
    }
    if (!verdict) {
      return fail(Errc::invalid, "the object {} {}", quote(url_of(object.key)),
                  verdict.error().message);
    }
    Hasher stamp;
    stamp.add(identity()).add(object.key).add(object.etag).add(object.size);
    stamp.add(object.etag.empty() ? object.modified_unix_s : 0);
    return Found{.path = *path,
                 .facts = {.size = object.size,
                           .stamp = stamp.result().low,
                           .mtime_s = object.modified_unix_s,
                           .mode = is_folder ? S_IFDIR | 0755U : S_IFREG | 0644U,
                           .uid = uid_,
                           .gid = gid_,
                           .flags = Facts::object |
                                    (object.seems_archived ? uint32_t{Facts::archived} : 0U)},
                 .extra = *path == rest ? object.etag : object.etag + '\0' + object.key};
  }

  // Keys come in order, so a file is `held` until they no longer begin with its path. By then it is
  // known whether that is a folder's too.
  [[nodiscard]] Result<void> add(const S3Object& object, const Selection& selection,
                                 std::vector<Found>& held, const Sink& sink) const {
    Found found = TRY(found_of(object));
    const bool is_folder = S_ISDIR(found.facts.mode);
    const std::string path = is_folder ? found.path + "/" : found.path;
    for (; !held.empty() && !path.starts_with(held.back().path); held.pop_back()) {
      TRY(sink.add(std::move(held.back())));
    }
    for (Found& file : held) {
      if (path.starts_with(file.path + "/") &&
          selection.choose(found.path, is_folder) == Selection::Choice::taken) {
        file.facts.flags |= Facts::clashing;
      }
    }
    if (found.facts.size == 0) {
      return sink.add(std::move(found));
    }
    held.push_back(std::move(found));
    return {};
  }

  S3Address address_;
  std::string prefix_;  // Of every key: what the dataset's paths leave out.
  uid_t uid_ = geteuid();
  gid_t gid_ = getegid();
  Bucket bucket_;
};

}  // namespace

Result<std::unique_ptr<Source>> open_s3_source(const std::string& address,
                                               const std::string& endpoint, Duration patience,
                                               const CancelToken& cancel_token) {
  S3Address parsed = TRY(S3Address::parse(address));
  return {std::make_unique<S3Source>(TRY(S3Settings::find(endpoint)), std::move(parsed), patience,
                                     cancel_token)};
}

}  // namespace stokefs
