#include "analyzer/reports/keepers.h"

#include <fmt/core.h>

#include "analyzer/base/words.h"
#include "analyzer/findings/growth/keeper_words.h"
#include "analyzer/reports/terminal/layout.h"

namespace vramtrace {

namespace {

constexpr size_t kMaxKeepers = 12;

void write_census(Page& page, const KeepersAnswer& answer) {
  const Census& census = *answer.census;
  page.line("{} of tensors{}{}", format_size(answer.found_bytes + answer.not_found_bytes),
            census.step > 0 ? fmt::format(" at step {}", census.step) : "",
            answer.trouble.empty()
                ? " now"
                : fmt::format(", in its latest census, {} ago", format_duration(answer.age_ns)));
  page.some_of(answer.keepers, kMaxKeepers, "  ", [&](const Keeper& keeper) {
    page.paragraph(name_keeper(keeper, false), fmt::format("  {:>9}  ", format_size(keeper.bytes)),
                   std::string(13, ' '));
    if (keeper.site == nullptr) return;
    page.line("{:13}stored{} at {}", "", keeper.is_site_certain ? "" : ", probably,",
              place_and_source(keeper.site));
  });
  if (answer.not_found_bytes == 0) return;
  page.line(
      "  {:>9}  {}", format_size(answer.not_found_bytes),
      census.out_of_time
          ? "not found in time: workspaces, what a running operator has, or deeper in the heap"
          : "not found: workspaces and other native memory, or too small a part to search for");
}

}  // namespace

std::string render_keepers_text(const std::vector<KeepersAnswer>& answers,
                                const Terminal& terminal) {
  Page page(terminal);
  for (const KeepersAnswer& answer : answers) {
    page.line("{}{}{}{}", &answer == answers.data() ? "" : "\n",
              paint(Style::kBold, answer.process->label()),
              answer.process->identity().simulated ? " (simulated GPUs)" : "",
              answer.trouble.empty() ? "" : ": " + answer.trouble);
    if (answer.census != nullptr) write_census(page, answer);
  }
  return page.take();
}

}  // namespace vramtrace
