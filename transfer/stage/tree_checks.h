// What a stage makes sure of, or warns of, once it knows its whole tree.
#pragma once

#include "transfer/stage/tree.h"

namespace stokefs {

// Fails if a listed path is missing, if the selection leaves nothing, or if the tree has under half
// the files of the version before it. Warns of links that lead out of the tree.
Result<void> check_tree(Tree& tree, Intake& intake, const wire::VersionInfoData* before,
                        StageContext& context);

}  // namespace stokefs
