// What to say about a keeper, and the fix that follows from its path.
#pragma once

#include <string>

#include "analyzer/model/keeper.h"

namespace vramtrace {

// `trainer.history["val"][*], a list of 412 tensors with their graphs (when last counted)`
std::string name_keeper(const Keeper& keeper, bool is_old = true);

struct KeptThings {
  bool are_copies = false;
  bool is_rebuilt = false;
  bool follows_failure = false;
  bool has_needless_graphs = false;  // No backward() used them.
};

// Empty when the path does not say what to change.
std::string fix_for_keeper(const Keeper& keeper, const KeptThings& things);

}  // namespace vramtrace
