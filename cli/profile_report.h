// A profile in its three forms.
#pragma once

#include "cli/output.h"
#include "cli/profile/recording.h"

namespace stokefs::cli {

struct Profile {
  std::vector<std::string> command;
  Path point;
  int status = 0;
  observe::Recording recording;
  observe::Verdict verdict;
};

// What the terminal and the page both show.
struct ProfileTable {
  std::string title;
  std::vector<std::vector<std::string>> rows;  // The first has the heads.
  std::vector<double> bars;                    // If any, a share for each of the others.
};

std::string title_of(const Profile& profile);
std::vector<ProfileTable> tables_of(const Profile& profile);
constexpr std::string_view kProfileCaveat =
    "Reads that the page cache answers never reach the mount, and are not counted here. Sizes are "
    "the kernel's, after its read-ahead. Other users of the mount are counted with the job.";

Json json_of(const Profile& profile);

// It has no script, and loads nothing.
std::string page_of(const Profile& profile);

}  // namespace stokefs::cli
