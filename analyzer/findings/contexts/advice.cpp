#include "analyzer/findings/contexts/advice.h"

#include <fmt/core.h>

#include <algorithm>

#include "analyzer/base/strings.h"
#include "analyzer/base/words.h"
#include "analyzer/blame/places.h"
#include "analyzer/blame/source_search.h"
#include "analyzer/frameworks/calls.h"

namespace vramtrace {

namespace {

constexpr size_t kMaxLaterUses = 100;

// A whole statement, so no `with` and no assignment uses the context manager that it makes.
bool is_bare_device_statement(std::string_view line) {
  if (!starts_with_any(line, {"torch.cuda.device(", "cuda.device(", "th.cuda.device("}))
    return false;
  int depth = 0;
  for (size_t at = line.find('('); at < line.size(); ++at) {
    depth += line[at] == '(' ? 1 : line[at] == ')' ? -1 : 0;
    if (depth > 0) continue;
    const std::string_view rest = trim(line.substr(at + 1));
    return rest.empty() || rest.starts_with(';');
  }
  return false;
}

const Site* bare_device_statement(const Job& job, const Sites& stack) {
  return find_statement(*job.code, stack, is_bare_device_statement);
}

bool is_in_thread(const Process& process, const trace::Context& context) {
  return process.records->stacks[context.stack].thread_origin != 0;
}

bool is_selection(const Blame& blame) {
  return is_any(blame.api, {"cudaSetDevice", "cudaInitDevice"});
}

// PyTorch also switches devices by itself, around any call on another GPU's tensor.
bool is_deliberate(const Process& process, uint32_t stack) {
  const Site* site = process.stacks.blame(stack).site;
  const Sites sites = process.stacks.sites(stack);
  return site == nullptr || !site->is_python || !process.uses_pytorch() ||
         passes_through(sites, Call::kDeviceScope) || passes_through(sites, Call::kSetDevice);
}

std::optional<trace::Choice> deliberate_choice(const Process& process,
                                               const trace::Context& context) {
  if (!context.last_choice || is_deliberate(process, context.last_choice->stack)) {
    return context.last_choice;
  }
  std::optional<trace::Choice> latest;
  for (const ledger::Calls& calls : process.state().calls) {
    if (calls.op != Op::kSelect || calls.last_thread != context.thread ||
        calls.first.time_ns > context.last_choice->time_ns ||
        !is_deliberate(process, calls.stack)) {
      continue;
    }
    const uint64_t time_ns =
        (calls.last.time_ns < context.time_ns ? calls.last : calls.first).time_ns;
    if (!latest || time_ns >= latest->time_ns) latest = {calls.device, calls.stack, time_ns};
  }
  return latest;
}

// The thread had chosen the GPU that it works on, so something in the call went to the other one.
bool chose_well(const Process& process, const trace::Context& context, uint16_t wanted) {
  const std::optional<trace::Choice> choice = deliberate_choice(process, context);
  return choice && choice->device == wanted;
}

std::string hide_other_gpus(const Process& process, uint16_t wanted) {
  if (process.local_rank) {
    return "give each rank only its own GPU with CUDA_VISIBLE_DEVICES, before CUDA starts";
  }
  // The variable's numbers are CUDA's own, which need not be nvidia-smi's.
  const std::vector<std::string> visible =
      split_at_commas(process.records->fact("env:CUDA_VISIBLE_DEVICES").value_or(""));
  return fmt::format("start the job with CUDA_VISIBLE_DEVICES={} and use device 0",
                     wanted < visible.size() ? visible[wanted] : std::to_string(wanted));
}

std::string native_fix(const Process& process, const trace::Context& context, uint16_t wanted) {
  const Blame& blame = process.stacks.blame(context.stack);
  if (is_selection(blame)) {
    return fmt::format(
        "since CUDA 12, cudaSetDevice opens a context, even to restore a device. Call "
        "cudaSetDevice({}) first in each thread, and switch back only to a device that is in use",
        wanted);
  }
  if (is_any(blame.api, {"cuDevicePrimaryCtxRetain", "cuCtxCreate"})) {
    return fmt::format("pass device {} to {}, or {}", wanted, blame.api,
                       hide_other_gpus(process, wanted));
  }
  if (chose_well(process, context, wanted)) return hide_other_gpus(process, wanted);
  return fmt::format("call cudaSetDevice({}) {}before this line", wanted,
                     is_in_thread(process, context) ? "in this thread, " : "");
}

std::string python_fix(const Job& job, const Process& process, const trace::Context& context,
                       uint16_t wanted) {
  const Blame& blame = process.stacks.blame(context.stack);
  const Sites stack = process.stacks.sites(context.stack);
  const Sites under(stack.begin(), std::ranges::find(stack, blame.site));
  const std::string device = process.local_rank ? "local_rank" : std::to_string(wanted);
  const std::string select = fmt::format("torch.cuda.set_device({})", device);

  if (blame.package_via() != nullptr) {
    return fmt::format(
        "the call is inside a library ({}). {}{}", format_place(blame.via),
        chose_well(process, context, wanted)
            ? "To keep it off this GPU, "
            : fmt::format("Call {} before this line; if that does not help, ", select),
        hide_other_gpus(process, wanted));
  }
  if (passes_through(under, Call::kLoad)) {
    return R"(torch.load(path, map_location="cpu"): tensors go back to the GPU they were saved from)";
  }
  if (passes_through(under, Call::kCollectiveOnCurrentDevice)) {
    return fmt::format(
        "call {} first, and pass device_id=torch.device(\"cuda\", {}) to "
        "init_process_group",
        select, device);
  }
  if (is_in_thread(process, context) && !deliberate_choice(process, context)) {
    return fmt::format("call {} at the start of this thread (a pool takes it as initializer=)",
                       select);
  }
  if (const Site* bare = bare_device_statement(job, stack);
      bare && !chose_well(process, context, wanted)) {
    return fmt::format("write {} at {}, or use `with torch.cuda.device({}):`", select,
                       format_place(bare), device);
  }
  for (const auto& [call, function] : {std::pair(Call::kSynchronize, "synchronize"),
                                       {Call::kFreeMemoryQuery, "mem_get_info"},
                                       {Call::kStreamQuery, "current_stream"}}) {
    if (!passes_through(under, call)) continue;
    return fmt::format("name the device, as in torch.cuda.{}({}), and call {} before this line{}",
                       function, device, select,
                       process.stacks.imports(context.stack).empty() ? "" : " is imported");
  }
  if (passes_through(under, Call::kSetDevice)) return fmt::format("call {} instead", select);
  if (chose_well(process, context, wanted)) {
    return fmt::format(
        "if this line or one of its tensors names cuda:{}, use cuda:{} instead. If "
        "not, PyTorch opened it: {}",
        context.device, wanted, hide_other_gpus(process, wanted));
  }
  return fmt::format(
      "call {} once, at the start: this line uses the current device unless it names another",
      select);
}

}  // namespace

const Site* opener_of(const Placement& placement) {
  return placement.process->stacks.blame(context_of(*placement.use).stack).site;
}

std::string describe_cost(const std::vector<trace::Context>& contexts) {
  uint64_t total = 0;
  bool estimated = false;
  bool alike = true;
  for (const trace::Context& context : contexts) {
    total += context.bytes.value_or(0);
    estimated |= context.estimated || !context.bytes;
    alike &= context.bytes == contexts.front().bytes;
  }
  if (total == 0) return "size unknown, usually 300 MiB or more";
  const std::string about = estimated ? "about " : "";
  if (contexts.size() == 1) return about + format_size(total);
  if (!alike) return fmt::format("{}{} in {} contexts", about, format_size(total), contexts.size());
  return fmt::format("{} x {}{}", contexts.size(), about, format_size(total / contexts.size()));
}

void add_later_uses(const Placement& placement, Finding& finding) {
  const Process& process = *placement.process;
  for (const Activity& activity : process.activities) {
    if (activity.device != placement.use->gpu.ordinal) continue;
    const Blame& blame = process.stacks.blame(activity.stack);
    // Choosing a device is a use only for a line that does so itself, and not in a library's guard.
    if (activity.op == Op::kSelect && blame.site != nullptr && blame.site->is_python &&
        !passes_through(process.stacks.sites(activity.stack), Call::kSetDevice)) {
      continue;
    }
    if (finding.other_sites.size() < kMaxLaterUses) finding.add_other_site(blame.site);
  }
}

std::vector<std::string> explain_context(const Job& job, const Process& process,
                                         const trace::Context& context) {
  std::vector<std::string> sentences;
  if (const Site* start = process.stacks.thread_start(context.stack)) {
    sentences.push_back(fmt::format(
        "This thread was started at {}; a new thread starts on device 0.", format_place(start)));
  }
  if (const std::optional<trace::Choice> choice = deliberate_choice(process, context)) {
    sentences.push_back(fmt::format("This thread last chose device {}, at {}.", choice->device,
                                    format_place(process.stacks.blame(choice->stack).site)));
  } else if (context.choices_visible && context.stack != 0) {
    sentences.emplace_back("This thread never chose a device before this call.");
  }
  if (const Site* bare = bare_device_statement(job, process.stacks.sites(context.stack))) {
    sentences.push_back(fmt::format("{} has a bare torch.cuda.device(...), which selects nothing.",
                                    format_place(bare)));
  }
  if (context.discovered) {
    sentences.emplace_back(
        context.stack != 0
            ? "The context was first seen in this call; an earlier one may have made it."
            : "The call that made the context was out of sight.");
  }
  return sentences;
}

std::string fix_for_context(const Job& job, const Process& process, const trace::Context& context,
                            uint16_t wanted) {
  const Blame& blame = process.stacks.blame(context.stack);
  if (blame.site == nullptr) return hide_other_gpus(process, wanted);
  if (blame.basis == Blame::Basis::kLibraryLine) {
    return fmt::format("the call is inside a library: {}", hide_other_gpus(process, wanted));
  }
  const bool uses_pytorch = blame.site->is_python && process.uses_pytorch();
  return uses_pytorch ? python_fix(job, process, context, wanted)
                      : native_fix(process, context, wanted);
}

}  // namespace vramtrace
