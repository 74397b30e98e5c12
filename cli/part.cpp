#include "cli/part.h"

#include <cstdlib>

#include "core/text.h"
#include "meta/protocol/protocol.h"

namespace stokefs::cli {
namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

Result<std::string> part_from_slurm() {
  // A batch script is told of all the job's tasks, but is only one.
  if (variable("ENVIRONMENT") == "BATCH" && variable("SLURM_STEP_ID").empty()) {
    return std::string("0/1");
  }
  for (const char* name : {"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"}) {
    if (!variable(name).empty() && !variable("SLURM_PROCID").empty()) {
      return variable("SLURM_PROCID") + "/" + variable(name);
    }
  }
  return fail(Errc::invalid,
              "auto needs SLURM_PROCID and SLURM_NTASKS; run it under srun, or write it like 0/4");
}

}  // namespace

Option part_option(uint32_t& part, uint32_t& parts) {
  return {"--part", "I/N|auto",
          "Be one of N processes that stage together; auto takes I and N from Slurm",
          [&part, &parts](const std::string& given) -> Result<void> {
            const std::string text = given == "auto" ? TRY(part_from_slurm()) : given;
            const size_t slash = text.find('/');
            const auto number = parse_number<uint32_t>(text.substr(0, slash));
            const auto count = parse_number<uint32_t>(text.substr(slash + 1));
            if (slash == std::string::npos || !number || !count || *count == 0 ||
                *count > meta_rpc::kMaxParts || *number > *count) {
              return fail(Errc::invalid, "{} is not I/N, with I from 0 to N and N from 1 to {}",
                          quote(text), meta_rpc::kMaxParts);
            }
            part = *number % *count;
            parts = *count;
            return {};
          }};
}

}  // namespace stokefs::cli
