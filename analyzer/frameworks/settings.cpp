#include "analyzer/frameworks/settings.h"

#include <algorithm>

#include "analyzer/base/strings.h"

namespace vramtrace {

namespace {

struct Library {
  std::string_view file;      // A part of the path.
  std::string_view function;  // Any, when it is empty.
};

constexpr Library kEvaluation = {"/transformers/trainer.py", "evaluation_loop"};
constexpr Library kTrainer = {"/transformers/trainer.py"};
constexpr Library kTransformers = {"/transformers/"};
constexpr Library kLightning = {"/trainer/call.py", "_call_and_handle_interrupt"};

struct SettingRow {
  std::string_view remedy;
  Library library;
  std::string_view setting;
};

// The first row that fits stands.
constexpr SettingRow kSettings[] = {
    {"free-stale", kEvaluation, "eval_accumulation_steps=1 in TrainingArguments"},
    {"smaller-batch", kEvaluation, "per_device_eval_batch_size in TrainingArguments"},
    {"smaller-batch", kTrainer,
     "per_device_train_batch_size, with gradient_accumulation_steps to make up for it"},
    {"smaller-batch", kLightning,
     "the DataLoader's batch_size, with Trainer(accumulate_grad_batches=...) to make up for it"},
    {"checkpointing", kTrainer,
     "gradient_checkpointing=True in TrainingArguments, which the latest releases call "
     "activation_checkpointing"},
    {"checkpointing", kTransformers,
     "model.train() and model.gradient_checkpointing_enable(), which the latest releases call "
     "activation_checkpointing_enable()"},
    {"mixed-precision", kTrainer, "bf16=True in TrainingArguments"},
    {"mixed-precision", kLightning, "Trainer(precision=\"bf16-mixed\")"},
    {"half-weights", kLightning, "Trainer(precision=\"bf16-true\")"},
    {"half-weights", kTransformers, "from_pretrained(..., dtype=torch.bfloat16)"},
    {"avoid-upcast", kTrainer, "use_liger_kernel=True in TrainingArguments"},
    {"fused-optimizer", kTrainer, "optim=\"adamw_torch_fused\" in TrainingArguments"},
    {"smaller-optimizer", kTrainer, "optim=\"adafactor\" in TrainingArguments"},
    {"shard", kTrainer, "the fsdp or deepspeed option of TrainingArguments"},
    {"shard", kLightning, "Trainer(strategy=\"fsdp\")"},
    {"quantize", kTransformers,
     "from_pretrained(..., quantization_config=BitsAndBytesConfig(load_in_4bit=True))"},
};

}  // namespace

std::string_view setting_for(std::string_view remedy, const Sites& sites) {
  for (const auto& [name, library, setting] : kSettings) {
    const auto is_its = [&library](const Site* site) {
      return site->is_python && contains(site->file, library.file) &&
             (library.function.empty() || library.function == site->function);
    };
    if (name == remedy && std::ranges::any_of(sites, is_its)) return setting;
  }
  return {};
}

}  // namespace vramtrace
