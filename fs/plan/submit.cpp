#include "fs/plan/submit.h"

#include <fcntl.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <algorithm>
#include <climits>

#include "core/id.h"
#include "core/text.h"
#include "fs/host/file_system_types.h"
#include "fs/plan/protocol.h"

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

Result<void> add_line(Sender& sender, std::string_view line, bool is_nul_separated) {
  if (!is_nul_separated) {
    if (line.find('\0') != std::string_view::npos) {
      return fail(
          Errc::invalid,
          "the list has zero bytes.\nIf they separate its paths, add -0; else save it as UTF-8.");
    }
    line = without_byte_order_mark(line.substr(0, line.find_last_not_of('\r') + 1));
  }
  return line.find_first_not_of(is_nul_separated ? "" : " \t") == std::string_view::npos
             ? Result<void>()
             : sender.add(line);
}

}  // namespace

Result<Submitted> submit_plan(const Path& folder, const std::string& list, bool is_nul_separated) {
  Fd opened = TRY(open_file(folder, O_RDONLY | O_DIRECTORY));
  if (struct statfs kind{}; fstatfs(opened.get(), &kind) == 0 && kind.f_type != kFuseType) {
    return not_a_mount();
  }
  Sender sender(std::move(opened), folder);
  TRY(sender.flush());
  const Fd file = list == "-" ? Fd() : TRY(open_file(list, O_RDONLY));
  std::array<char, 64 * kKiB> piece{};
  std::string line;
  for (ssize_t count = 1; count != 0;) {
    count = read(file ? file.get() : STDIN_FILENO, piece.data(), piece.size());
    if (count < 0 && errno != EINTR) {
      return os_error(errno, "cannot read " + quote(list));
    }
    for (const char letter : std::string_view(piece.data(), std::max<ssize_t>(count, 0))) {
      if (letter == (is_nul_separated ? '\0' : '\n')) {
        TRY(add_line(sender, line, is_nul_separated));
        line.clear();
      } else if (line.size() < piece.size()) {
        line.push_back(letter);
      } else {
        line.back() = letter;
      }
    }
    if (count == 0 && is_nul_separated && line.ends_with('\n')) {
      return fail(Errc::invalid,
                  "the list ends with a newline.\nIf those separate its paths, leave out -0.");
    }
    TRY(count == 0 ? add_line(sender, line, is_nul_separated) : Result<void>());
    TRY(sender.flush());
  }
  return sender.total();
}

}  // namespace stokefs
