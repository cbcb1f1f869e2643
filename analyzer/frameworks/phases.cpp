#include "analyzer/frameworks/phases.h"

#include <algorithm>
#include <array>
#include <span>
#include <string_view>

#include "analyzer/base/strings.h"
#include "analyzer/frameworks/calls.h"

namespace vramtrace {

namespace {

struct PhaseRow {
  std::string_view file;      // A part of the path.
  std::string_view function;  // Any, when it is empty.
  Purpose purpose;
};

constexpr Purpose kWeights = {Phase::kLoading, Role::kParameters};
constexpr Purpose kOptimizerSetUp = {Phase::kLoading, Role::kOptimizerState};
constexpr Purpose kBuckets = {Phase::kLoading, Role::kOther};
constexpr Purpose kGradientBuffers = {Phase::kLoading, Role::kGradients};
constexpr Purpose kReducedGradients = {Phase::kBackward, Role::kGradients};
constexpr Purpose kGatheredWeights = {Phase::kForward, Role::kParameters};

// The innermost frame that has a row decides. So a row is only for a function that calls none of
// the job's own loops.
constexpr PhaseRow kPhases[] = {
    {"/torch/nn/modules/", "__init__", kWeights},
    {"/torch/nn/modules/", "reset_parameters", kWeights},
    {"/torch/nn/modules/module.py", "_apply", kWeights},
    {"/torch/nn/modules/module.py", "load_state_dict", kWeights},
    {"/torch/nn/parameter.py", "", kWeights},
    {"/torch/nn/init.py", "", kWeights},
    {"/torch/jit/_serialization.py", "load", kWeights},
    {"/torch/_tensor.py", "__deepcopy__", {Phase::kLoading}},
    {"/torch/serialization.py", "load", {Phase::kLoading}},
    {"/torch/optim/optimizer.py", "load_state_dict", kOptimizerSetUp},
    {"/torch/serialization.py", "save", {Phase::kSaving}},
    {"/torch/nn/modules/module.py", "state_dict", {Phase::kSaving}},
    {"/torch/distributed/checkpoint/", "", {Phase::kSaving}},
    {"/torch/cuda/graphs.py", "__enter__", {Phase::kCapture}},
    {"/torch/cuda/graphs.py", "capture_begin", {Phase::kCapture}},
    {"/torch/cuda/graphs.py", "capture_end", {Phase::kCapture}},
    {"/torch/nn/parallel/replicate.py", "", kGatheredWeights},
    {"/torch/nn/parallel/distributed.py", "__init__", kBuckets},
    {"/torch/nn/parallel/distributed.py", "_pre_forward", kBuckets},
    // FSDP, in both of its versions.
    {"/torch/distributed/fsdp/fully_sharded_data_parallel.py", "__init__", kWeights},
    {"/torch/distributed/fsdp/_flat_param.py", "init_flat_param_attributes", kGatheredWeights},
    {"/torch/distributed/fsdp/_flat_param.py", "pre_unshard", kGatheredWeights},
    {"/torch/distributed/fsdp/_flat_param.py", "unshard", kGatheredWeights},
    {"/_fully_shard.py", "fully_shard", kWeights},
    {"/_fsdp_param.py", "reset_sharded_param", kWeights},
    {"/_fsdp_param_group.py", "unshard", kGatheredWeights},
    {"/_fsdp_param_group.py", "wait_for_unshard", kGatheredWeights},
    {"/_fsdp_collectives.py", "foreach_reduce", kReducedGradients},
    {"/safetensors/torch.py", "load_file", {Phase::kLoading}},
    {"/safetensors/torch.py", "save_file", {Phase::kSaving}},
    {"/transformers/modeling_utils.py", "from_pretrained", kWeights},
    {"/transformers/core_model_loading.py", "", kWeights},
    {"/transformers/modeling_utils.py", "save_pretrained", {Phase::kSaving}},
    {"/diffusers/models/modeling_utils.py", "from_pretrained", kWeights},
    {"/peft/", "inject_adapter", kWeights},
    {"/peft/", "cast_adapter_dtype", kWeights},
    {"/peft/", "get_peft_model", kWeights},
    {"/peft/", "from_pretrained", kWeights},
    {"/peft/", "prepare_model_for_kbit_training", kWeights},
    // DeepSpeed. Its copies of the weights in float32 are the optimizer's.
    {"/deepspeed/runtime/", "flatten_dense_tensors_aligned", kWeights},
    {"/deepspeed/runtime/", "_create_fp16_partitions_with_defragmentation", kWeights},
    {"/deepspeed/runtime/zero/partition_parameters.py", "_zero_init_param", kWeights},
    {"/deepspeed/runtime/zero/partitioned_param_coordinator.py", "", kGatheredWeights},
    {"/deepspeed/runtime/zero/stage3.py", "_create_fp32_partitions", kOptimizerSetUp},
    {"/deepspeed/runtime/zero/stage3.py", "_setup_for_real_optimizer", kGradientBuffers},
    {"/deepspeed/runtime/zero/stage_1_and_2.py", "__init__", kOptimizerSetUp},
    {"/deepspeed/runtime/zero/stage_1_and_2.py", "process_gradients", kReducedGradients},
    {"/deepspeed/runtime/zero/stage_1_and_2.py", "reduce_ipg_grads", kReducedGradients},
    {"/deepspeed/runtime/fp16/", "__init__", kOptimizerSetUp},
    {"/deepspeed/runtime/", "initialize_optimizer_states", kGradientBuffers},
    {"/deepspeed/runtime/engine.py", "_take_model_step", {Phase::kOptimizer}},
};

// An optimizer that is given a closure has the whole step under its frames. Its own code is either
// PyTorch's, or one file whose step() is called by the wrapper that PyTorch gives every optimizer.
bool is_optimizers_own(std::span<const Site* const> inner, const Site& optimizer) {
  const Site* last = nullptr;
  for (const Site* site : inner) {
    if (!site->is_python || !site->is_of_the_job()) continue;
    if (last != nullptr && last->file != site->file) return false;
    last = site;
  }
  return last == nullptr || optimizer.file.ends_with("/optimizer.py");
}

Purpose purpose_by_frames(const Sites& sites, const PyTorch& pytorch) {
  for (auto at = sites.begin(); at != sites.end(); ++at) {
    const Site& site = **at;
    if (!site.is_python) continue;
    const std::string_view function = site.function;
    for (const PhaseRow& row : kPhases) {
      if ((row.function.empty() || row.function == function) && contains(site.file, row.file)) {
        return row.purpose;
      }
    }
    if (is_call(site, Call::kModel)) return {Phase::kForward, Role::kActivations};
    if (at + 1 != sites.end() && pytorch.builds_a_model(site, *at[1])) return kWeights;
    if (contains(site.file, "/torch/optim/") && !contains(site.file, "swa_utils")) {
      return {is_optimizers_own({sites.begin(), at}, site) ? Phase::kOptimizer : Phase::kNone};
    }
  }
  return {};
}

}  // namespace

const char* name_of(Phase phase) {
  static constexpr std::array<const char*, 7> kNames = {
      nullptr, "loading", "forward", "backward", "optimizer", "saving", "capture"};
  return kNames.at(static_cast<size_t>(phase));
}

Purpose purpose_of(const Sites& sites, bool in_backward, const PyTorch& pytorch) {
  Purpose purpose = purpose_by_frames(sites, pytorch);
  // The role stays: checkpointing runs the forward pass again, and FSDP gathers weights again.
  if (in_backward) purpose.phase = Phase::kBackward;
  return purpose;
}

}  // namespace vramtrace
