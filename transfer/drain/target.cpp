#include "transfer/drain/target.h"

#include <cstdlib>

#include "core/text.h"
#include "transfer/s3/bucket.h"

namespace stokefs::drain {

void Target::warn_of_foreign_file(std::string_view path, std::string_view aside) {
  const std::scoped_lock lock(progress_mutex_);
  progress_.warn(fmt::format("the target has a {} that the volume did not write; it becomes {}",
                             quote(path), quote(aside)));
}

Result<std::string> target_in_normal_form(const std::string& given) {
  if (S3Address::is_one(given)) {
    TRY(S3Address::parse(given));
    return given.substr(0, given.find_last_not_of('/') + 1);
  }
  if (given.find("://") != std::string::npos) {
    return fail(Errc::invalid, "{} is neither a directory nor like s3://bucket/prefix",
                quote(given));
  }
  if (given.starts_with("s3:") || given.starts_with('~')) {
    return fail(Errc::invalid,
                "{0} looks like a mistyped s3://bucket/prefix, or a ~ that the shell has left.\n"
                "For a folder of that name, put ./ before it.",
                quote(given));
  }
  return absolute_path(given).native();
}

Result<void> check_only_target(const scratch::VolumeData& volume) {
  // The volume's writers choose its target, and may have fewer rights than this process.
  if (const char* only = std::getenv("STOKEFS_ONLY_TARGET");
      only != nullptr &&
      (volume.target != TRY(target_in_normal_form(only)) || !volume.endpoint.empty())) {
    return fail(Errc::denied, "the volume drains to {}{}, and STOKEFS_ONLY_TARGET allows only {}",
                quote(volume.target), volume.endpoint.empty() ? "" : " at an endpoint of its own",
                quote(only));
  }
  return {};
}

Result<std::unique_ptr<Target>> open_target(const scratch::VolumeData& volume, Duration patience,
                                            const CancelToken& cancel_token, Progress& progress) {
  TRY(check_only_target(volume));
  return S3Address::is_one(volume.target) ? open_s3_target(volume, patience, cancel_token, progress)
                                          : open_directory_target(volume, progress);
}

Result<void> in_parallel(size_t count, CancelToken& failure,
                         const std::function<Result<void>(size_t)>& work, size_t threads) {
  std::atomic<size_t> next = 0;
  TaskGroup tasks(failure, threads);
  for (size_t thread = 0; thread < std::min(count, threads); ++thread) {
    tasks.submit([&]() -> Result<void> {
      for (size_t number = next++; number < count && !failure.is_cancelled(); number = next++) {
        TRY(work(number));
      }
      return {};
    });
  }
  return tasks.finish();
}

Result<void> PartCopiers::run(size_t count, const std::function<Result<void>(size_t)>& work) {
  if (count == 1) {
    return work(0);
  }
  std::atomic<size_t> next = 0;
  CancelToken failure;
  const auto take_parts = [&]() -> Result<void> {
    for (size_t number = next++; number < count && !failure.is_cancelled(); number = next++) {
      TRY(work(number));
    }
    return {};
  };
  const std::vector<Future<void>> takers(std::min(count, kThreads));
  for (const Future<void>& taker : takers) {
    threads_.submit([&, done = taker.promise()] { done(failure.note(run_caught(take_parts))); });
  }
  for (const Future<void>& taker : takers) {
    std::ignore = taker.get();
  }
  return failure.check();
}

Result<void> about(std::string_view path, const Result<void>& outcome) {
  return outcome ? outcome : outcome.error().within(quote(path));
}

}  // namespace stokefs::drain
