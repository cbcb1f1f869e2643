#include "analyzer/findings/contexts/advice.h"

#include <fmt/core.h>

#include <algorithm>

#include "analyzer/base/strings.h"
#include "analyzer/base/words.h"
#include "analyzer/blame/places.h"
#include "analyzer/blame/source_search.h"
#include "analyzer/frameworks/calls.h"
#include "analyzer/frameworks/clients.h"
#include "analyzer/frameworks/statements.h"

namespace vramtrace {

namespace {

constexpr size_t kMaxLaterUses = 100;

// PyTorch also switches devices by itself, around any call on another GPU's tensor.
bool is_deliberate(const Process& process, uint32_t stack) {
  return !is_pytorch_line(process, process.stacks.site(stack)) ||
         process.stacks.calls(stack, Call::kDeviceScope) ||
         process.stacks.calls(stack, Call::kSetDevice);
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

// The call that opened a context, and the GPU on which its process works.
struct Opening {
  const Process& process;
  const trace::Context& context;
  uint16_t wanted;
  const Blame& blame = process.stacks.blame(context.stack);
  std::optional<trace::Choice> choice = deliberate_choice(process, context);
  // Then something in the call went to the other GPU.
  bool chose_well = choice && choice->device == wanted;
  bool is_in_thread = process.records->stacks[context.stack].thread_origin != 0;
  std::string hide = hide_other_gpus(process, wanted);

  std::string native_fix() const {
    if (is_any(blame.api, {"cudaSetDevice", "cudaInitDevice"})) {
      return fmt::format(
          "since CUDA 12, cudaSetDevice opens a context, even to restore a device. Call "
          "cudaSetDevice({}) first in each thread, and switch back only to a device that is in use",
          wanted);
    }
    if (is_any(blame.api, {"cuDevicePrimaryCtxRetain", "cuCtxCreate"}))
      return fmt::format("pass device {} to {}, or {}", wanted, blame.api, hide);
    if (chose_well) return hide;
    return fmt::format("call cudaSetDevice({}) {}before this line", wanted,
                       is_in_thread ? "in this thread, " : "");
  }

  std::string python_fix(Code& code) const {
    const Sites stack = process.stacks.sites(context.stack);
    const Sites under(stack.begin(), std::ranges::find(stack, blame.site));
    const std::string device = process.local_rank ? "local_rank" : std::to_string(wanted);
    const std::string select = fmt::format("torch.cuda.set_device({})", device);

    if (blame.package_via() != nullptr) {
      return fmt::format("the call is inside a library ({}). {}, {}", format_place(blame.via),
                         chose_well ? "To keep it off this GPU"
                                    : "Call " + select + " before this line; if that does not help",
                         hide);
    }
    if (passes_through(under, Call::kLoad)) {
      return R"(torch.load(path, map_location="cpu"): tensors go back to the GPU they were saved from)";
    }
    if (passes_through(under, Call::kCollectiveOnCurrentDevice)) {
      return fmt::format(
          "call {} first, and pass device_id=torch.device(\"cuda\", {}) to init_process_group",
          select, device);
    }
    if (is_in_thread && !choice)
      return "call " + select + " at the start of this thread (a pool takes it as initializer=)";
    if (const Site* bare = find_statement(code, stack, is_bare_device_statement);
        bare && !chose_well) {
      return fmt::format("write {} at {}, or use `with torch.cuda.device({}):`", select,
                         format_place(bare), device);
    }
    if (const char* query = device_query_in(under)) {
      return fmt::format("name the device, as in torch.cuda.{}({}), and call {} before this line{}",
                         query, device, select,
                         process.stacks.imports(context.stack).empty() ? "" : " is imported");
    }
    if (passes_through(under, Call::kSetDevice)) return fmt::format("call {} instead", select);
    if (chose_well) {
      return fmt::format(
          "if this line or one of its tensors names cuda:{}, use cuda:{} instead. If not, PyTorch "
          "opened it: {}",
          context.device, wanted, hide);
    }
    return "call " + select +
           " once, at the start: this line uses the current device unless it names another";
  }
};

// "343 MiB", "3 x 343 MiB", "about 1.1 GiB in 3 contexts"
std::string describe_cost(const Finding& finding) {
  if (finding.bytes == 0) return "size unknown, usually 300 MiB or more";
  const size_t count = finding.contexts.size();
  const char* about = "";
  bool alike = true;
  for (const GpuUse* use : finding.contexts) {
    const trace::Context context = context_of(*use);
    if (context.estimated || !context.bytes) about = "about ";
    alike &= context.bytes == finding.bytes / count;
  }
  if (!alike) return fmt::format("{}{} in {} contexts", about, format_size(finding.bytes), count);
  const std::string each = about + format_size(finding.bytes / count);
  return count == 1 ? each : fmt::format("{} x {}", count, each);
}

// Fixing the first call only promotes the second, so one run must name them all.
void add_later_uses(const Placement& placement, Finding& finding) {
  const Process& process = *placement.process;
  const bool is_of_jax = process.stacks.blame(placement.context().stack).is_by_jax();
  for (const Activity& activity : process.activities) {
    if (activity.device != placement.ordinal()) continue;
    const Blame& blame = process.stacks.blame(activity.stack);
    // JAX queries every GPU whenever it compiles, and waits for each as it exits.
    if (is_of_jax && !activity.is_work() && activity.totals == nullptr) continue;
    // Choosing a device is a use only for a line that does so itself, and not in a library's guard.
    if (activity.op == Op::kSelect && blame.site != nullptr && blame.site->is_python &&
        !process.stacks.calls(activity.stack, Call::kSetDevice)) {
      continue;
    }
    if (finding.other_sites.size() < kMaxLaterUses) finding.add_other_site(blame.site);
  }
}

}  // namespace

Finding finding_of_contexts(const Job& job, const std::vector<const Placement*>& placements,
                            const Placement& first, const char* title) {
  Finding finding;
  finding.blame_stack(*first.process, first.context().stack);
  finding.scope =
      first.process->records->strings[first.process->device(first.ordinal()).first_context_scope];
  if (!finding.scope.empty()) finding.say("It was opened in scope \"{}\".", finding.scope);
  for (const Placement* placement : placements) {
    finding.add_process(*placement->process, placement->ordinal());
    finding.contexts.push_back(placement->use);
    finding.bytes += placement->context().bytes.value_or(0);
    add_later_uses(*placement, finding);
  }
  const std::string gpus = format_numbered("GPU", finding.gpus);
  finding.summary = fmt::format("{} context on {}: {}", title, gpus, describe_cost(finding));
  if (job.processes.size() > 1) finding.summary += " (" + format_processes(finding.processes) + ')';
  finding.other_sites_label = "Also uses " + gpus;
  return finding;
}

void explain_context(const Job& job, const Placement& placement, Finding& finding) {
  const Process& process = *placement.process;
  const trace::Context context = placement.context();
  const Client* client = client_in(process.stacks.sites(context.stack));
  if (client != nullptr && !client->opens_contexts.empty()) {
    finding.details.emplace_back(client->opens_contexts);
    return;
  }
  if (const Site* start = process.stacks.thread_start(context.stack)) {
    finding.say("This thread was started at {}; a new thread starts on device 0.",
                format_place(start));
  }
  if (const std::optional<trace::Choice> choice = deliberate_choice(process, context)) {
    finding.say("This thread last chose device {}, at {}.", choice->device,
                format_place(process.stacks.site(choice->stack)));
  } else if (context.choices_visible && context.stack != 0) {
    finding.say("This thread never chose a device before this call.");
  }
  if (const Site* bare = find_statement(*job.code, finding.stack, is_bare_device_statement)) {
    finding.say("{} has a bare torch.cuda.device(...), which selects nothing.", format_place(bare));
  }
  if (context.discovered && context.stack != 0) {
    finding.say("The context was first seen in this call; an earlier one may have made it.");
  } else if (context.discovered) {
    finding.say("The call that made the context was out of sight.");
  }
}

std::string fix_for_context(const Job& job, const Process& process, const trace::Context& context,
                            uint16_t wanted) {
  const Opening opening{process, context, wanted};
  const Blame& blame = opening.blame;
  if (blame.site == nullptr) return opening.hide;
  if (const Client* client = client_in(process.stacks.sites(context.stack))) {
    const std::string device = process.local_rank ? "<local rank>" : std::to_string(wanted);
    return fmt::format(fmt::runtime(client->fix_for_context), fmt::arg("device", device),
                       fmt::arg("hide", opening.hide));
  }
  if (blame.basis == Blame::Basis::kLibraryLine)
    return "the call is inside a library: " + opening.hide;
  return is_pytorch_line(process, blame.site) ? opening.python_fix(*job.code)
                                              : opening.native_fix();
}

}  // namespace vramtrace
