// What part of the job a stack belongs to. One table decides, by file and function together, so no
// name that the user chose can change it.
#pragma once

#include <array>
#include <optional>

#include "analyzer/frameworks/pytorch.h"
#include "analyzer/symbols/site.h"

namespace vramtrace {

enum class Phase { kNone, kLoading, kForward, kBackward, kOptimizer, kSaving, kCapture };

// "forward". Null for kNone.
const char* name_of(Phase phase);

// What a tensor is for. Activations include the batch, and their own gradients.
enum class Role { kParameters, kGradients, kOptimizerState, kActivations, kWorkspaces, kOther };

// As JSON keys, in the order of Role.
inline constexpr std::array kRoleNames = {"parameters",  "gradients",  "optimizer_state",
                                          "activations", "workspaces", "other"};
inline constexpr size_t kRoles = kRoleNames.size();
using RoleBytes = std::array<uint64_t, kRoles>;

struct Purpose {
  bool is_weights() const { return phase == Phase::kLoading && role == Role::kParameters; }

  // Its tensors are gradients or an optimizer's, so there are as many as there are weights.
  bool follows_weights() const { return phase == Phase::kBackward || phase == Phase::kOptimizer; }
  // DataParallel keeps these on one GPU by design.
  bool is_of_model() const {
    return follows_weights() || phase == Phase::kLoading || role == Role::kParameters;
  }

  Phase phase = Phase::kNone;
  std::optional<Role> role;  // Of its tensors, where the stack alone settles that.
};

// `sites` are the thread's own. `in_backward` is true while autograd runs a node.
Purpose purpose_of(const Sites& sites, bool in_backward, const PyTorch& pytorch);

}  // namespace vramtrace
