// The programs that use the volume, and the checks of what it shows them.
#pragma once

#include <array>

#include "meta/protocol/volume_protocol.h"
#include "tests/simulation/world.h"

namespace stokefs::simulation {

constexpr const char* kVolumeName = "volume";
constexpr const char* kAppendedName = "appended";
constexpr const char* kLockedName = "locked";
inline constexpr std::array<const char*, 2> kFolderNames{"one", "two"};

// With its folders and its two shared files. It drains to the world's target, if there is one.
scratch::VolumeData make_volume(World& world);

// Each is on a host of its own, and has one or two programs. A program changes files of its own,
// reads everyone's, and adds to the shared ones.
void start_mounts(World& world, const scratch::VolumeData& volume);

// These are for when nothing else uses the volume.
void check_volume(World& world, const scratch::VolumeData& volume);
Model::Contents read_files(World& world, const scratch::VolumeData& volume);
void empty_volume(World& world, const scratch::VolumeData& volume);

}  // namespace stokefs::simulation
