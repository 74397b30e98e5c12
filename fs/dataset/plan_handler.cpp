#include "fs/dataset/plan_handler.h"

#include <algorithm>

#include "core/text.h"

namespace stokefs {
namespace {

// A job waits meanwhile, and can do without its plan.
constexpr Duration kPlanPatience = kCommandPatience;

// The paths of one request, which is answered when the last has been looked up.
struct Lookups {
  explicit Lookups(EventLoop& loop) : patience(loop) {}

  Timer patience;  // A query can join a fetch that waits much longer.
  std::string text;
  Caller caller;
  std::vector<std::optional<ReadPlan::File>> found;
  size_t open = 0;
  Callback<PlanReply> done;  // Empty once it has been called.

  void refuse(const Error& error) {
    if (done) {
      std::exchange(done, nullptr)(error);
    }
  }

  PlanReply hand_to(Planner& planner, uint64_t plan) const {
    PlanReply reply;
    std::vector<ReadPlan::File> files;
    for (uint32_t number = 0; const auto& file : found) {
      if (!file && reply.unusable++ == 0) {
        reply.first_unusable = number;
      } else if (file && file->bytes > 0) {
        files.push_back(*file);
      }
      ++number;
    }
    reply.left_out =
        static_cast<uint32_t>(files.size() - planner.append({caller.uid, plan}, files));
    reply.planned = static_cast<uint32_t>(found.size()) - reply.unusable - reply.left_out;
    return reply;
  }
};

}  // namespace

void PlanHandler::plan(uint64_t directory, const PlanRequest& request, Caller caller,
                       Callback<PlanReply> done) {
  if (!prefetches_) {
    done(PlanReply{.is_off = 1});
    return;
  }
  if (request.flags > PlanRequest::kCancel || request.bytes > request.paths.size()) {
    done(fail(Errc::invalid, "the request is malformed"));
    return;
  }
  if (request.flags == PlanRequest::kCancel) {
    planner_.cancel({caller.uid, request.plan});
  }
  if (request.flags == PlanRequest::kCancel || request.bytes == 0) {
    done(PlanReply());
    return;
  }
  const auto lookups = std::make_shared<Lookups>(loop_);
  lookups->text.assign(request.paths.data(), request.bytes);
  lookups->caller = std::move(caller);
  lookups->done = std::move(done);
  lookups->patience.start(kPlanPatience, [late = lookups.get()] {
    late->refuse(fail(Errc::timed_out, "the index has not come"));
  });
  const std::vector<std::string_view> paths = split(lookups->text, '\0');
  lookups->found.resize(paths.size());
  lookups->open = paths.size() + 1;
  const auto close_one = [this, lookups, number = request.plan] {
    if (--lookups->open == 0 && lookups->done) {
      std::exchange(lookups->done, nullptr)(lookups->hand_to(planner_, number));
    }
  };
  for (size_t i = 0; i < paths.size(); ++i) {
    find_planned(directory, paths[i], lookups->caller,
                 [lookups, i, close_one](const Result<std::optional<ReadPlan::File>>& file) {
                   if (file) {
                     lookups->found[i] = *file;
                   } else {
                     lookups->refuse(file.error());
                   }
                   close_one();
                 });
  }
  close_one();
}

// The path and the caller last as long as `done`.
void PlanHandler::find_planned(uint64_t directory, std::string_view path, const Caller& caller,
                               const Callback<std::optional<ReadPlan::File>>& done) {
  if (directory == kRootInode) {
    const std::string name(path.substr(0, path.find('/')));
    path.remove_prefix(name.size());
    const auto top = tree_.peek_top(name, caller.pid);
    if (!top || top->attributes.st_ino == 0) {
      done(top ? Result(std::optional<ReadPlan::File>()) : top.error());
      return;
    }
    directory = top->attributes.st_ino;
  }
  const auto dataset = versions_.open(directory);
  if (!dataset) {
    done(dataset.error());
    return;
  }
  (*dataset)->index->query(
      [position = Inode::from(directory).position, first_inode = (*dataset)->first_inode, path,
       &caller](IndexView& view) -> Result<std::optional<ReadPlan::File>> {
        const auto file = TRY(find_readable(view, TRY(view.at(position)), path, caller));
        if (!file) {
          return std::optional<ReadPlan::File>();
        }
        return std::optional(ReadPlan::File{
            first_inode + file->position,
            static_cast<uint32_t>(std::min(file->entry().size(), kPlannedBytesPerFile))});
      },
      Clock::now() + kPlanPatience, done);
}

}  // namespace stokefs
