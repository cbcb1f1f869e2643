// What to say about a keeper, and the fix that follows from its path.
#pragma once

#include <optional>
#include <string>

#include "analyzer/model/keeper.h"

namespace vramtrace {

// `trainer.history["val"][*], a list of 412 tensors with their graphs (when last counted)`
std::string name_keeper(const Keeper& keeper, bool is_old = true);

// "train.py:57 (probably)", or nothing without a storing line.
std::string storing_place(const Keeper& keeper);
// For the line that allocates what is kept: "allocated and stored here"
const char* remark_on_allocation(const Site* site, const std::optional<Keeper>& keeper);

inline constexpr const char* kFixForRetry =
    "the attempt that ran out is still alive, as it is in its exception's traceback. Retry after "
    "the except block has ended, not inside it";

struct KeptThings {
  bool are_copies = false;
  bool is_rebuilt = false;
  bool follows_failure = false;
  bool has_needless_graphs = false;  // No backward() used them.
};

// Empty when the path does not say what to change.
std::string fix_for_keeper(const Keeper& keeper, const KeptThings& things);
// For what the collector frees.
std::string fix_for_cycle(const std::optional<Keeper>& keeper);

}  // namespace vramtrace
