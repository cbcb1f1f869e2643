#include "analyzer/findings/growth/advice.h"

#include <fmt/core.h>

#include "analyzer/findings/growth/keeper_words.h"
#include "analyzer/frameworks/calls.h"
#include "analyzer/frameworks/clients.h"
#include "analyzer/frameworks/settings.h"

namespace vramtrace {

std::string fix_for_leak(const Leak& leak) {
  const Trend& lead = leak.lead();
  const Blame& blame = *lead.blame;
  const KeptThings things{leak.kind == Leak::Kind::kCopies, lead.is_rebuilt, lead.follows_failure,
                          leak.kind == Leak::Kind::kGraphs && lead.window().steps() == 0};
  const std::string_view setting =
      setting_for("free-stale", leak.process->stacks.sites(blame.stack));
  if (!setting.empty() && lead.is_rebuilt) {
    return fmt::format(
        "the predictions of every batch are gathered on the GPU. Move them to the CPU as they come "
        "with {}, or reduce them first with preprocess_logits_for_metrics",
        setting);
  }
  if (leak.keeper && leak.kind != Leak::Kind::kKeyValues) {
    if (std::string fix = fix_for_keeper(*leak.keeper, things); !fix.empty()) return fix;
  }
  if (blame.is_by_nccl()) {
    return "each process group gets a communicator with buffers of its own. Create the group once "
           "and reuse it, or destroy it (dist.destroy_process_group(group), ncclCommDestroy)";
  }
  if (lead.totals->memory == Memory::kPinned && blame.is_by_pytorch()) {
    return "find what keeps these pinned tensors, such as a list of batches or of copies made with "
           "non_blocking=True. Keep an ordinary copy instead, or reuse one pinned buffer";
  }
  const bool is_tensor = lead.totals->memory == Memory::kTensor || blame.is_by_pytorch();
  if (const Client* client = client_in(leak.process->stacks.sites(blame.stack));
      client && !is_tensor)
    return std::string(client->fix_for_leak);
  if (blame.api == kJobPoolApi)
    return "give each block back to its pool on every path, or take one outside the loop";
  if (!is_tensor && !blame.library.empty()) {
    return fmt::format(
        "{} takes this memory for each handle, plan or object made here. Make one "
        "and reuse it, or destroy each after use",
        blame.library);
  }
  if (!is_tensor) {
    return fmt::format(
        "call {} on every path before the pointer is lost or overwritten, or "
        "allocate once outside the loop",
        release_call_for(lead.totals->memory, blame.api));
  }
  if (leak.kind == Leak::Kind::kWorkspaces) {
    return "PyTorch keeps a cuBLAS workspace for each stream and thread that multiplies matrices. "
           "Make one torch.cuda.Stream() or thread and reuse it";
  }
  if (leak.kind == Leak::Kind::kKeyValues) {
    return "this looks like a key-value cache, which grows with every token. Generate fewer tokens "
           "or fewer sequences at once, and start each request with an empty cache";
  }
  if (leak.kind == Leak::Kind::kCopies && lead.follows_failure) return kFixForRetry;
  if (leak.kind == Leak::Kind::kCopies && blame.lines.first != nullptr &&
      blame.lines.first->is_in_cell) {
    return "the notebook keeps what a cell has shown, in Out and _, and its last exception. End "
           "the cell with a semicolon, run %reset -f out, and del the old copy before making the "
           "next";
  }
  if (leak.kind == Leak::Kind::kCopies) {
    return "drop each copy before the next is made, and find what still refers to it: a variable, "
           "a list of results, an lru_cache, a hook or a caught exception. Call gc.collect() if it "
           "may be in a cycle. If they are kept on purpose, as for an ensemble, move them to the "
           "CPU or use --suppress";
  }
  if (blame.purpose.phase == Phase::kBackward) {
    return "find what keeps these gradients: a hook that stores its argument, retain_grad(), or "
           "backward(create_graph=True). Store grad.norm().item() or grad.cpu() instead";
  }
  if (lead.is_rebuilt) {
    return "one tensor is rebuilt larger at each step, as by torch.cat. Keep its parts on the CPU "
           "(.cpu()), or drop the old ones";
  }
  if (blame.purpose.phase == Phase::kForward && (lead.totals->flags & kNoGradients) != 0) {
    return "find what keeps this call's result: a list, a dict or a hook. Keep output.cpu() "
           "instead, or only the figures that you need. A slice keeps all of its tensor";
  }
  if (blame.purpose.phase == Phase::kForward) {
    return "find what keeps this call's result or the loss made from it: a list, a running total "
           "or a hook. Keep loss.item() or output.detach().cpu() instead, and evaluate under "
           "torch.no_grad(). A slice keeps all of its tensor";
  }
  return "find what keeps these tensors: a list, a dict, a cache with no limit or a reference "
         "cycle. Keep .item() or .detach().cpu() instead, or drop old entries";
}

}  // namespace vramtrace
