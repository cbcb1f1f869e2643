#include "analyzer/cli/diff.h"

#include <fmt/core.h>
#include <unistd.h>

#include <stdexcept>

#include "analyzer/cli/output.h"
#include "analyzer/cli/progress.h"
#include "analyzer/reports/diff.h"

namespace vramtrace {

namespace {

// A job that was not seen would pass for one that takes no memory.
Job load_side(const std::string& path, const DiffOptions& options) {
  Job job = load_with_progress({path}, {.user_code = options.user_code});
  if (!job.used_a_gpu()) {
    const std::vector<std::string> warnings = job.warnings();
    throw std::runtime_error(fmt::format("{} has nothing to compare: {}", path,
                                         warnings.empty() ? "it used no GPU" : warnings.front()));
  }
  return job;
}

}  // namespace

int diff_command(const DiffOptions& options) {
  const Job before = load_side(options.before, options);
  const Job after = load_side(options.after, options);
  const Comparison comparison = compare(before, after);
  print(options.json ? render_diff_json(comparison)
                     : render_diff_text(comparison, terminal_of(STDOUT_FILENO)));
  return 0;
}

}  // namespace vramtrace
