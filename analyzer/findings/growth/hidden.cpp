#include "analyzer/findings/growth/hidden.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "analyzer/analyses/tuning.h"
#include "analyzer/base/words.h"

namespace vramtrace {

namespace {

struct HandleWords {
  const char* noun;
  const char* release;
};

const HandleWords& words_for_handle(Handle kind) {
  static constexpr std::array<HandleWords, 4> kWords = {{{"stream", "cudaStreamDestroy"},
                                                         {"event", "cudaEventDestroy"},
                                                         {"module", "cuModuleUnload"},
                                                         {"graph", "cudaGraphExecDestroy"}}};
  return kWords.at(detail_of(kind));
}

Severity severity_of_hidden(const HiddenLeak& leak) {
  if (!leak.is_certain) return Severity::kNote;
  const double share = ratio(leak.bytes, leak.process->gpu(leak.device).total_bytes);
  return share >= (leak.ran_out ? tuning::kCauseShare : tuning::kLargeShare) ? Severity::kError
                                                                             : Severity::kWarning;
}

Finding describe_hidden(const Analysis& /*analysis*/, const std::vector<HiddenLeak>& leaks) {
  const HiddenLeak& worst = *std::ranges::min_element(leaks, {}, severity_of_hidden);
  Finding finding{.severity = severity_of_hidden(worst)};
  finding.blame_stack(*worst.process, worst.stack);
  for (const HiddenLeak& leak : leaks) {
    finding.add_process(*leak.process, leak.device);
    finding.bytes += leak.bytes;
  }
  const std::string duration = format_duration(worst.window.nanoseconds());
  const char* ending = worst.ran_out ? "when the memory ran out" : "at the end";
  finding.add_figure("window_seconds", to_seconds(worst.window.nanoseconds()));
  finding.fix = fix_for_hidden_leak(worst);
  if (!worst.kind) {
    finding.cause = "unattributed";
    finding.add_figure("readings", worst.count);
    finding.site_remark =
        worst.is_line_near ? "only near the cause" : "it rose most after this call";
    finding.summary = fmt::format("Memory that no allocation explains keeps growing{}: {}",
                                  finding.where(), format_size(worst.bytes));
    finding.say("It rose in {} of NVML over {}, and was still growing {}.",
                format_count(worst.count, "reading"), duration, ending);
    return finding;
  }
  const char* noun = words_for_handle(*worst.kind).noun;
  finding.cause = fmt::format("{}s", noun);
  finding.add_figure("count", worst.count);
  finding.site_remark = "made here, not destroyed";
  finding.summary = fmt::format("{} pile up{}", format_count(worst.count, noun), finding.where());
  finding.say("The number that this line had alive rose for {}, and was still rising {}.", duration,
              ending);
  if (worst.bytes > 0) {
    finding.say("Memory that no allocation explains rose by {} meanwhile.",
                format_size(worst.bytes));
  } else {
    finding.say("The driver does not say what each takes.");
  }
  return finding;
}

}  // namespace

std::string fix_for_hidden_leak(const HiddenLeak& leak) {
  if (!leak.kind) {
    return "look in the loop for kernels that are compiled or loaded anew, and for a library's "
           "handles "
           "that are never destroyed. --cupti names the line of each module's load";
  }
  const auto& [noun, release] = words_for_handle(*leak.kind);
  if (leak.kind == Handle::kModule) {
    return fmt::format(
        "load or compile each kernel once and reuse it, or call {} when done. With Triton or "
        "torch.compile, look for a shape or a constant that differs in each call",
        release);
  }
  const bool is_pytorchs = is_pytorch_line(*leak.process, leak.process->stacks.site(leak.stack));
  return fmt::format("make one {} and reuse it, or {} when done", noun,
                     is_pytorchs ? "drop each" : fmt::format("call {} on each", release));
}

Findings find_hidden_growth(const Analysis& analysis) {
  const auto place_of = [](const HiddenLeak& leak) {
    return std::pair(leak.kind, leak.kind ? leak.process->stacks.line(leak.stack) : nullptr);
  };
  return describe_groups(analysis, analysis.hidden_leaks, place_of, describe_hidden);
}

}  // namespace vramtrace
