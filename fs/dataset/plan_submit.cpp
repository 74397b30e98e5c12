#include "fs/dataset/plan_submit.h"

#include <fcntl.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <algorithm>
#include <climits>

#include "core/file_system_types.h"
#include "core/id.h"
#include "core/text.h"
#include "fs/dataset/plan_protocol.h"
#include "transfer/source/list_reader.h"

namespace stokefs {
namespace {

Error not_a_mount() {
  return fail(Errc::invalid,
              "it is not on a StokeFS mount that takes plans.\n"
              "Name a folder under one, as in MOUNTPOINT/NAME.");
}

class Sender {
 public:
  Sender(Fd folder, const Path& name) : folder_(std::move(folder)) {
    std::error_code ignored;
    for (const Path& each :
         {absolute_path(name), std::filesystem::canonical(name, ignored), name.lexically_normal(),
          absolute_path(name).lexically_relative(absolute_path("."))}) {
      prefixes_.push_back((each / "").native());
    }
  }

  Result<void> add(std::string_view line) {
    const std::string_view path = within_folder(line);
    const bool is_usable = !path.empty() && !path.starts_with('/') && path.size() < PATH_MAX;
    if (request_.bytes + path.size() >= request_.paths.size() ||
        (!is_usable && total_.unusable == 0)) {
      TRY(flush());
    }
    if (is_usable) {
      request_.bytes +=
          static_cast<uint32_t>(path.copy(&request_.paths.at(request_.bytes), path.size()));
      request_.paths.at(request_.bytes++) = '\0';
      lines_.emplace_back(line);
    } else if (total_.unusable++ == 0) {
      total_.first_unusable = line.substr(0, PATH_MAX);
    }
    return {};
  }

  Result<void> flush() {
    if (total_.left_out > 0) {
      total_.left_out += lines_.size();  // A plan with holes would only keep the mount busy.
    } else {
      const PlanReply reply = TRY(send());
      if (total_.unusable == 0 && reply.unusable > 0 && reply.first_unusable < lines_.size()) {
        total_.first_unusable = lines_[reply.first_unusable];
      }
      total_.planned += reply.planned;
      total_.unusable += reply.unusable;
      total_.left_out += reply.left_out;
    }
    request_.bytes = 0;
    lines_.clear();
    return {};
  }

  [[nodiscard]] const Submitted& total() const { return total_; }

 private:
  [[nodiscard]] std::string_view within_folder(std::string_view path) const {
    path.remove_prefix(path.starts_with("./") ? 2 : 0);
    const auto prefix = std::ranges::find_if(
        prefixes_, [&](const auto& each) { return !each.empty() && path.starts_with(each); });
    if (prefix != prefixes_.end()) {
      path.remove_prefix(std::min(path.size(), path.find_first_not_of('/', prefix->size())));
    }
    return path;
  }

  [[nodiscard]] Result<PlanReply> send() const {
    PlanRequest sent = request_;
    if (ioctl(folder_.get(), kPlanIoctl, &sent) == 0) {
      const auto reply = load<PlanReply>(memory_of(sent));
      return reply.is_off == 0
                 ? Result(reply)
                 : fail(Errc::unsupported, "its mount has --prefetch off.\nMount without that.");
    }
    switch (const int cause = errno) {
      case ENOTTY:
      case ENOSYS:
        return not_a_mount();
      case EIO:
        return fail(Errc::io, "its mount cannot read the index now.\nSee: stokefs status");
      default:
        return os_error(cause, "its mount refused");
    }
  }

  Fd folder_;
  std::vector<std::string> prefixes_;  // The ways to write the folder.
  PlanRequest request_{.plan = Id::random().low};
  std::vector<std::string> lines_;  // That are in the request.
  Submitted total_;
};

}  // namespace

Result<Submitted> submit_plan(const Path& folder, const std::string& list, bool is_nul_separated) {
  Fd opened = TRY(open_file(folder, O_RDONLY | O_DIRECTORY));
  if (struct statfs kind{}; fstatfs(opened.get(), &kind) == 0 && kind.f_type != kFuseType) {
    return not_a_mount();
  }
  Sender sender(std::move(opened), folder);
  TRY(sender.flush());
  Result<void> sent;
  ListReader reader(is_nul_separated,
                    [&](std::string_view line, size_t) { return sent = sender.add(line); });
  const Result<void> read = reader.read(list, [&] { return sent = sender.flush(); });
  TRY(Result(sent));
  if (!read) {
    return read.error().within("cannot use the list " + quote(list));
  }
  TRY(sender.flush());
  return sender.total();
}

}  // namespace stokefs
