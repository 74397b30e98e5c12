// How commands show a scratch volume.
#pragma once

#include "cli/output.h"
#include "client/volume/volume_link.h"

namespace stokefs::cli {

// What was chosen as it was created.
Json settings_json(const scratch::VolumeData& volume);

Json drain_json(const scratch::ListedVolume& volume);

// "3 files, 12 MiB".
std::string undrained_in_words(const scratch::VolumeData& volume);

}  // namespace stokefs::cli
