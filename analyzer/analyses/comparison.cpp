#include "analyzer/analyses/comparison.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <deque>
#include <map>
#include <set>

#include "analyzer/analyses/oom.h"
#include "analyzer/analyses/tuning.h"
#include "analyzer/base/strings.h"
#include "analyzer/base/words.h"
#include "analyzer/model/activity.h"

namespace vramtrace {

namespace {

struct HeldLine {
  const Site* site = nullptr;
  const Site* library_line = nullptr;
  uint64_t bytes = 0;
};

// In the order of their files, so that equal statements pair up first with first.
std::vector<HeldLine> lines_of(const Account& account) {
  static const Site kUnknown;
  const auto place = [](const Site* site) { return site != nullptr ? *site : kUnknown; };
  std::map<std::pair<Site, Site>, HeldLine> by_place;
  for (const AccountLine& line : account.lines) {
    HeldLine& sum = by_place[{place(line.blame->site), place(line.blame->library_line())}];
    sum = {line.blame->site, line.blame->library_line(), sum.bytes + line.bytes};
  }
  std::vector<HeldLine> lines;
  lines.reserve(by_place.size());
  for (const auto& [site, line] : by_place) lines.push_back(line);
  return lines;
}

std::string_view folder_and_name(std::string_view path) {
  const size_t slash = path.rfind('/');
  return slash == std::string_view::npos || slash == 0
             ? path
             : path.substr(path.rfind('/', slash - 1) + 1);
}

std::string without_numbers(std::string source) {
  std::erase_if(source, [](unsigned char c) { return std::isdigit(c) != 0 || c == ' '; });
  return source;
}

// What names a line in both jobs, from the most exact. An empty name matches nothing.
std::string match_key(const Site& site, int pass) {
  const std::string_view file = file_name(site.file);
  const std::string_view function = site.function;
  const bool has_text = !site.source.empty();
  const auto join = [](bool usable, std::string_view a, std::string_view b, std::string_view c) {
    return usable ? fmt::format("{}\n{}\n{}", a, b, c) : std::string();
  };
  switch (pass) {
    case 0:  // Unchanged, or moved within its function.
      return join(has_text, folder_and_name(site.file), function, site.source);
    case 1:  // Installed elsewhere.
      return join(has_text, file, function, site.source);
    case 2:  // Its file was renamed.
      return join(has_text, "", function, site.source);
    case 3:  // A size in it was changed.
      return join(has_text, file, function, without_numbers(site.source));
    case 4:  // It assigns to the same variable.
      return join(contains(site.source, " = "), file, function,
                  std::string_view(site.source).substr(0, site.source.find(" = ")));
    default:  // Edited in place, or the source is missing.
      return join(true, file, function, std::to_string(site.line));
  }
}
constexpr int kPasses = 6;

// The user's line and the library's may each have changed in its own way.
std::string match_key(const HeldLine& line, int pass) {
  std::string own = line.site != nullptr ? match_key(*line.site, pass % kPasses) : "no stack";
  if (line.library_line == nullptr || own.empty()) return own;
  const std::string library = match_key(*line.library_line, pass / kPasses);
  return library.empty() ? "" : own + '\n' + library;
}

std::vector<LinePair> pair_lines(const Account& before, const Account& after) {
  std::vector<HeldLine> old_lines = lines_of(before);
  std::vector<HeldLine> new_lines = lines_of(after);
  std::vector<LinePair> pairs;
  for (int pass = 0; pass < kPasses * kPasses; ++pass) {
    const auto name = [pass](const HeldLine& line) { return match_key(line, pass); };
    std::map<std::string, std::deque<HeldLine>> waiting;
    for (const HeldLine& line : old_lines) waiting[name(line)].push_back(line);
    std::erase_if(new_lines, [&](const HeldLine& line) {
      const auto found = waiting.find(name(line));
      if (found == waiting.end() || found->first.empty() || found->second.empty()) return false;
      const HeldLine old_line = found->second.front();
      found->second.pop_front();
      std::erase_if(old_lines, [&](const HeldLine& other) {
        return other.site == old_line.site && other.library_line == old_line.library_line;
      });
      pairs.push_back({old_line.site, line.site, old_line.bytes, line.bytes, line.library_line});
      return true;
    });
  }
  for (const HeldLine& line : old_lines)
    pairs.push_back({line.site, nullptr, line.bytes, 0, line.library_line});
  for (const HeldLine& line : new_lines)
    pairs.push_back({nullptr, line.site, 0, line.bytes, line.library_line});
  std::ranges::stable_sort(pairs, std::greater(), [](const LinePair& pair) {
    return std::pair(distance(pair.bytes_before, pair.bytes_after), pair.bytes_after);
  });
  return pairs;
}

// A process's GPUs in order of use. One that it hardly used comes last, so that fixing a stray
// context does not shift the others.
std::vector<const GpuUse*> uses_of(const Process& process) {
  const auto work = [&](const GpuUse& use) {
    return workload_of(process.state(), use.gpu.ordinal).total;
  };
  uint64_t most = 0;
  std::vector<const GpuUse*> uses;
  for (const GpuUse& use : process.gpus) {
    most = std::max(most, work(use));
    uses.push_back(&use);
  }
  std::ranges::stable_sort(uses, {}, [&](const GpuUse* use) {
    return std::pair(work(*use) * tuning::kMinorWorkRatio < most, context_of(*use).time_ns);
  });
  return uses;
}

// By rank, then by place among the processes of that rank, then by order of use. A process that
// was started with no launcher is rank 0.
using Place = std::tuple<uint32_t, size_t, size_t>;

void add_sides(const Job& job, Side GpuPair::* side, std::map<Place, GpuPair>& pairs) {
  std::map<uint32_t, size_t> seen;
  for (const auto& process : job.processes) {
    if (process->gpus.empty()) continue;
    const uint32_t rank = process->rank.value_or(0);
    const size_t place = seen[rank]++;
    size_t order = 0;
    for (const GpuUse* use : uses_of(*process)) {
      pairs[{rank, place, order++}].*side = {process.get(), use};
    }
  }
}

// These differ between any two runs or ranks, and explain nothing.
bool is_incidental(std::string_view name) {
  return name.starts_with("env:") &&
         contains_any(name, {"RANK", "SLURM_JOB_ID", "PROCID", "LOCALID", "STEP_ID", "RESTART"});
}

std::map<std::string, std::string> settings_of(const Job& job) {
  std::map<std::string, std::set<std::string>> values;
  for (const auto& process : job.processes) {
    if (process->gpus.empty()) continue;
    for (const auto& [name, value] : process->records->facts) {
      if (!is_incidental(name)) values[name.substr(name.starts_with("env:") ? 4 : 0)].insert(value);
    }
    for (const GpuUse& use : process->gpus) {
      values["gpu"].insert(use.gpu.name);
      values["gpu-memory"].insert(format_size(use.gpu.total_bytes));
    }
    // Ranks differ in their own numbers, and a spawned worker has Python's command.
    const std::string command = join(process->identity().command, " ");
    if (!values.contains("command") && !contains(command, "from multiprocessing."))
      values["command"].insert(command);
    if (process->identity().simulated) values["simulated"].insert("yes");
  }
  std::map<std::string, std::string> settings;
  for (const auto& [name, set] : values) settings[name] = join({set.begin(), set.end()}, " | ");
  return settings;
}

std::vector<SettingChange> changed_settings(const Job& before, const Job& after) {
  std::map<std::string, SettingChange> all;
  for (const auto& [name, value] : settings_of(before)) all[name].before = value;
  for (const auto& [name, value] : settings_of(after)) all[name].after = value;
  std::vector<SettingChange> changes;
  for (const auto& [name, change] : all) {
    if (change.before != change.after) changes.push_back({name, change.before, change.after});
  }
  return changes;
}

}  // namespace

const Account& Side::peak() const {
  static const Account kNothing{.context_bytes = 0, .unattributed_bytes = 0};
  return use != nullptr ? use->peak : kNothing;
}

bool GpuPair::is_equal() const {
  const auto parts = [](const Side& side) {
    const Account& peak = side.peak();
    return std::tuple(side.use != nullptr, side.highest_bytes(), peak.tensor_bytes,
                      peak.cached_bytes, peak.direct_bytes, peak.context_bytes,
                      peak.unattributed_bytes);
  };
  return parts(before) == parts(after) && std::ranges::all_of(lines, [](const LinePair& line) {
           return line.bytes_before == line.bytes_after;
         });
}

std::vector<std::string> Comparison::warnings() const {
  std::vector<std::string> all;
  for (const auto& [label, job] : {std::pair("before: ", &before), {"after: ", &after}}) {
    for (const std::string& warning : job->warnings()) all.push_back(label + warning);
    const bool ran_out = std::ranges::any_of(job->processes, [](auto& process) {
      return std::ranges::count(ooms_of(*process), Oom::Outcome::kFatal, &Oom::outcome) > 0;
    });
    if (ran_out)
      all.push_back(label +
                    std::string("it ran out of memory, so its peak is only as far as it got"));
  }
  return all;
}

Comparison compare(const Job& before, const Job& after) {
  std::map<Place, GpuPair> pairs;
  add_sides(before, &GpuPair::before, pairs);
  add_sides(after, &GpuPair::after, pairs);
  Comparison comparison{before, after, {}, changed_settings(before, after)};
  for (auto& [place, pair] : pairs) {
    pair.lines = pair_lines(pair.before.peak(), pair.after.peak());
    comparison.gpus.push_back(std::move(pair));
  }
  return comparison;
}

}  // namespace vramtrace
