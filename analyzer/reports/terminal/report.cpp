// The report for a terminal: worst first, and one screen for a typical job.
#include <fmt/core.h>

#include <algorithm>
#include <span>
#include <utility>

#include "analyzer/analyses/roles.h"
#include "analyzer/base/groups.h"
#include "analyzer/base/strings.h"
#include "analyzer/base/words.h"
#include "analyzer/blame/places.h"
#include "analyzer/findings/growth/keeper_words.h"
#include "analyzer/model/hidden_growth.h"
#include "analyzer/reports/phrases.h"
#include "analyzer/reports/report.h"
#include "analyzer/reports/terminal/sections.h"

namespace vramtrace {

namespace {

constexpr size_t kMaxFindings = 10;
constexpr size_t kMaxOtherSites = 8;
constexpr size_t kMaxAccounts = 4;
constexpr size_t kMaxLines = 5;
constexpr size_t kMaxHiddenLines = 3;
constexpr size_t kMaxContexts = 8;
constexpr size_t kMaxWarnings = 10;
constexpr uint64_t kWorthALine = 16 * kMebibyte;

struct Entry {
  const Process* process;
  const GpuUse* use;
  const Account* account;
  uint64_t bytes;  // The peak, or else the account's total.
};

void write_heading(Page& page, const Report& report) {
  page.line("vramtrace: {}{}", paint(Style::kBold, headline(report)),
            report.job.is_simulated() ? " (simulated GPUs)" : "");
}

void write_site(Page& page, const Finding& finding) {
  const Blame& blame = finding.blame;
  if (blame.site == nullptr) return;
  const std::string remark =
      finding.site_remark.empty() ? "" : fmt::format(" ({})", finding.site_remark);
  // This is the line to open, so even a library's file keeps its whole path.
  Site whole = *blame.site;
  whole.owner = Owner::kUser;
  page.line("  {}{}", paint(Style::kPlace, format_place_and_function(&whole)), remark);
  if (!blame.site->quote().empty()) page.line("      {}", cuttable_source(blame.site));

  const std::string route = route_of(blame);
  if (!route.empty()) page.line("  via {}", route);
  if (const Site* library = blame.library_line();
      finding.explanation && library != nullptr && !library->quote().empty())
    page.line("      {}", cuttable_source(library));
  for (const Site* statement : finding.imports)
    page.line("  imported by {}", place_and_source(statement));
  if (const std::string caveat = caveat_of(blame); !caveat.empty()) page.line("  {}", caveat);
}

// `shown` is the line that follows anyway.
void write_keeper(Page& page, const Keeper& keeper, const Site* shown = nullptr) {
  page.paragraph("Kept by " + name_keeper(keeper), "  ", "    ");
  if (keeper.site == nullptr || keeper.site == shown) return;
  page.line("  {} ({}stored here)", paint(Style::kPlace, format_place_and_function(keeper.site)),
            keeper.is_site_certain ? "" : "probably ");
  page.line("      {}", cuttable_source(keeper.site));
  for (const Site* rival : keeper.rivals) page.line("  or at {}", place_and_source(rival));
}

void write_held(Page& page, const Explanation& explanation) {
  std::vector<Row> rows;
  for (const HeldRow& row : rows_worth_showing(explanation))
    rows.push_back({fmt::format("{:>9}", format_size(row.bytes)), row.label, cuttable(row.where)});
  page.table(rows, "><<", rows.size());
}

// Such as "  (via trainer.py:40, 8.0 MiB by cuBLAS)". `above` is null for the first row.
std::string remarks_on(const AccountLine& line, const AccountLine* above) {
  std::string text;
  if (line.shows_library) {
    if (above == nullptr || !above->shows_library || above->blame->site != line.blame->site)
      text = ", under " + format_place(line.blame->site);
  } else if (const Site* via = line.blame->library_line()) {
    text = ", via " + format_place(via);
  }
  std::string libraries;
  uint64_t by_libraries = 0;
  for (const auto& [library, bytes] : line.bytes_by_library) {
    if (library == "PyTorch") continue;
    libraries += fmt::format(", {} by {}", format_size(bytes), library);
    by_libraries += bytes;
  }
  // The first node that calls a library gets its workspaces, and says nothing by that. Nor does
  // the one type of all nodes that are written in Python.
  const auto node =
      std::ranges::max_element(line.bytes_by_node, {}, [](auto& one) { return one.second; });
  if (node != line.bytes_by_node.end() && node->second > 2 * by_libraries &&
      node->first != "PyNode")
    text += fmt::format(", {} by {}", format_size(node->second), node->first);
  text += libraries;
  return text.empty() ? "" : "  " + paint(Style::kFaint, fmt::format("({})", text.substr(2)));
}

void write_modules(Page& page, const Process& process, const Account& account, size_t most) {
  std::vector<Row> rows;
  uint64_t outside = account.live_bytes();
  for (const LayerRow& row : fold_layers(*process.records, account.layers)) {
    outside = less_or_zero(outside, row.bytes);
    const std::string type = row.name != row.type ? row.type : "";
    const std::string count = row.layers > 1 ? fmt::format("({} of them)", row.layers) : "";
    rows.push_back({fmt::format("{:>9}", format_size(row.bytes)), fmt::format("{:>4} x", row.count),
                    paint(Style::kPlace, row.name), type, paint(Style::kFaint, count)});
  }
  page.table(rows, ">><<<", most);
  if (outside > 0) page.line("  {:>9}  in no module", format_size(outside));
}

void write_lines(Page& page, const Account& account, size_t most) {
  std::vector<Row> rows;
  const AccountLine* above = nullptr;
  for (const AccountLine& line : account.lines) {
    const Site* site = line.shown();
    const std::string source =
        cuttable_source(site) + remarks_on(line, std::exchange(above, &line));
    rows.push_back({fmt::format("{:>9}", format_size(line.bytes)),
                    fmt::format("{:>4} x", line.count), painted_place(site),
                    source.substr(source.starts_with("  ") ? 2 : 0)});
  }
  page.table(rows, ">><<", most);
}

void write_hidden_growth(Page& page, const Job& job, const Entry& entry, uint64_t until_ns) {
  std::vector<HiddenGrowth> growth = hidden_growth_of(*entry.process, entry.use->gpu.ordinal);
  std::erase_if(growth, [&](auto& rise) { return rise.time_ns > until_ns; });
  std::ranges::stable_sort(growth, std::greater(), &HiddenGrowth::bytes);
  growth.resize(std::min(growth.size(), kMaxHiddenLines));
  static constexpr std::array kRelations = {"a module loaded at", "after", "near"};
  for (const HiddenGrowth& rise : growth) {
    if (rise.bytes < kWorthALine / 4) break;
    page.line("  Unattributed grew by {} at {}, {} {}", format_size(rise.bytes),
              format_duration(job.time_of(*entry.process, rise.time_ns)),
              kRelations.at(static_cast<size_t>(rise.evidence)),
              place_and_source(rise.blame->site));
  }
}

// The two parts that no live block explains get lines only when they are large.
void write_other_parts(Page& page, const Report& report, const Entry& entry) {
  const Account& account = *entry.account;
  if (account.cached_bytes >= std::max(kWorthALine, account.total_bytes() / 4) &&
      !account.cache_lines.empty()) {
    const AccountLine& most = account.cache_lines.front();
    page.line("  The cache grew most, by {}, at {}", format_size(most.bytes),
              place_and_source(most.blame->site));
  }
  if (account.unattributed_bytes < kWorthALine && entry.bytes < account.total_bytes() + kWorthALine)
    return;
  write_hidden_growth(page, report.job, entry,
                      report.moment >= Report::Moment::kTime ? account.time_ns : UINT64_MAX);
}

// "parameters 1.0 GiB | activations 512 MiB", without the roles that hold nothing.
std::string format_roles(const RoleBytes& roles) {
  std::string text;
  for (size_t role = 0; role < kRoles; ++role) {
    if (roles[role] == 0) continue;
    text += fmt::format("{}{} {}", text.empty() ? "" : " | ", role_in_words(role),
                        format_size(roles[role]));
  }
  return text;
}

std::string moment_in_words(const Report& report) {
  switch (report.moment) {
    case Report::Moment::kPeak:
      return "Peak";
    case Report::Moment::kEnd:
      return "At the end";
    case Report::Moment::kFailure:
      return "At the failure";
    case Report::Moment::kScope:
      return fmt::format("Peak of scope \"{}\"", report.scope);
    default:
      return "At " + format_moment(report.job.at_ns.value_or(0));
  }
}

void write_account(Page& page, const Report& report, const Entry& entry) {
  const auto& [process, use, account, bytes] = entry;
  const std::string moment = moment_in_words(report);
  const std::string who = report.job.processes.size() > 1 ? process->label() + ", " : "";
  const std::string capacity =
      use->gpu.total_bytes > 0 ? fmt::format(" of {}", format_size(use->gpu.total_bytes)) : "";
  Stage where = stage_of(*process, account->request, account->moment);
  if (where.scope == report.scope) where.scope.clear();
  const std::string stage = format_stage(where);
  const std::string when = stage.empty() ? "" : ", " + stage;
  const bool is_later = format_size(bytes) != format_size(account->total_bytes());
  page.line("\n{} ({}cuda:{}): {}{}{}",
            paint(Style::kBold, fmt::format("{} on GPU {}", moment, use->gpu.index)), who,
            use->gpu.ordinal, paint(Style::kBold, format_size(bytes)), capacity,
            is_later ? "" : when);
  // The lines are those of the most live bytes, and the cache can go on growing after that.
  if (is_later) {
    page.line("  That was at {}. The most was live at {}{}, when the total was {}:",
              format_duration(report.job.time_of(*process, use->highest.time_ns)),
              format_duration(report.job.time_of(*process, account->time_ns)), when,
              format_size(account->total_bytes()));
  }
  const bool estimated = context_of(*use).estimated;
  page.line("  tensors {} | cached {} | direct {} | context {}{} | unattributed {}",
            format_size(account->tensor_bytes), format_size(account->cached_bytes),
            format_size(account->direct_bytes), estimated ? "about " : "",
            size_or_unknown(account->context_bytes), size_or_unknown(account->unattributed_bytes));
  if (account->tensor_bytes > 0)
    page.paragraph(format_roles(split_by_role(*process, *account)), "  Tensors: ", "    ");
  const size_t rows = report.rows.value_or(kMaxLines);
  if (report.is_by_module) {
    write_modules(page, *process, *account, rows);
  } else {
    write_lines(page, *account, rows);
  }
  write_other_parts(page, report, entry);
}

void write_pinned(Page& page, const Report& report) {
  const Process& most = **std::ranges::max_element(
      report.job.processes, {}, [](auto& process) { return process->pinned_peak.direct_bytes; });
  if (most.pinned_peak.direct_bytes < kWorthALine) return;
  page.line("\n{} ({}): {}", paint(Style::kBold, "Peak of pinned host memory"), most.label(),
            format_size(most.pinned_peak.direct_bytes));
  write_lines(page, most.pinned_peak, report.rows.value_or(kMaxLines));
}

struct Opened {
  const Process* process;
  const GpuUse* use;
  trace::Context context;
};

std::vector<Opened> contexts_of(const Job& job) {
  std::vector<Opened> all;
  for (const auto& process : job.processes) {
    for (const GpuUse& use : process->gpus) {
      if (use.had_context && use.context == nullptr)
        all.push_back({process.get(), &use, context_of(use)});
      for (const trace::Context& context : process->records->contexts) {
        if (context.device == use.gpu.ordinal) all.push_back({process.get(), &use, context});
      }
    }
  }
  return all;
}

void write_contexts(Page& page, const Job& job) {
  const std::vector<Opened> all = contexts_of(job);
  if (all.empty()) return;
  const auto opener = [](const Opened& one) { return one.process->stacks.site(one.context.stack); };
  page.line("\n{}, and the lines that opened them", paint(Style::kBold, "Contexts"));
  std::vector<Row> rows;
  for (const std::vector<Opened>& group : group_by(all, opener)) {
    std::set<uint32_t> gpus;
    std::vector<const Process*> processes;
    for (const Opened& one : group) {
      gpus.insert(one.use->gpu.index);
      processes.push_back(one.process);
    }
    const trace::Context& context = group.front().context;
    const char* about = context.estimated ? "about " : "";
    const auto times = std::ranges::count(group, group.front().use, &Opened::use);
    const Site* site = opener(group.front());
    rows.push_back(
        {fmt::format("{:>9}", about + size_or_unknown(context.bytes)),
         format_numbered("GPU", gpus) + (times > 1 ? fmt::format(", {} times", times) : "") +
             (job.processes.size() > 1 ? fmt::format(" ({})", format_processes(processes)) : ""),
         painted_place(site), cuttable_source(site)});
  }
  page.table(rows, "><<<", kMaxContexts);
}

}  // namespace

void write_finding(Page& page, const Finding& finding) {
  page.line("\n{}  {}", paint(finding.severity), paint(Style::kBold, finding.summary));
  // A leak leads with its keeper, and a failure with the line that failed.
  const bool keeper_leads = finding.kind == "growth";
  if (finding.keeper && keeper_leads) write_keeper(page, *finding.keeper, finding.blame.site);
  write_site(page, finding);
  if (const std::string request = request_sentence(finding); !request.empty())
    page.paragraph(request, "  ", "  ");
  if (!finding.details.empty()) page.paragraph(join(finding.details, " "), "  ", "  ");
  if (finding.explanation) write_held(page, *finding.explanation);
  for (const std::string& part : finding.sequel) page.paragraph(part, "  - ", "    ");
  if (finding.keeper && !keeper_leads) write_keeper(page, *finding.keeper);
  page.some_of(finding.other_sites, kMaxOtherSites, "  ", [&](const Site* site) {
    page.line("  {}: {}", finding.other_sites_label, place_and_source(site));
  });
  if (!finding.fix.empty()) {
    page.paragraph(finding.fix, fmt::format("  {} ", paint(Style::kGood, "Fix:")), "       ");
  }
}

// Ranks mostly look alike: of those, the largest stands for the rest, and an odd one shows itself.
void write_accounts(Page& page, const Report& report) {
  std::vector<Entry> entries;
  for (const auto& process : report.job.processes) {
    for (const GpuUse& use : process->gpus) {
      const Account* account = report.account_of(use);
      if (account == nullptr) continue;
      entries.push_back(
          {process.get(), &use, account,
           report.moment == Report::Moment::kPeak ? use.highest.bytes : account->total_bytes()});
    }
  }
  if (report.moment == Report::Moment::kTime && !entries.empty()) {
    std::erase_if(entries, [](const Entry& entry) { return entry.account->total_bytes() == 0; });
    if (entries.empty()) {
      page.line("\nAt {} the job held nothing on a GPU.",
                format_moment(report.job.at_ns.value_or(0)));
    }
  }
  std::ranges::stable_sort(entries, std::greater(), &Entry::bytes);
  // A bare context is in the list of contexts already.
  const auto is_bare = [](const Entry& entry) {
    return entry.bytes == entry.account->context_bytes.value_or(0);
  };
  if (!std::ranges::all_of(entries, is_bare)) std::erase_if(entries, is_bare);

  std::vector<std::vector<Entry>> alike;
  for (const Entry& entry : entries) {
    const Entry* last = alike.empty() ? nullptr : &alike.back().front();
    if (last == nullptr || last->process == entry.process || entry.bytes < last->bytes / 20 * 19) {
      alike.emplace_back();
    }
    alike.back().push_back(entry);
  }
  page.some_of(alike, kMaxAccounts, "\n", [&](const std::vector<Entry>& group) {
    write_account(page, report, group.front());
    std::vector<const Process*> others;
    for (const Entry& entry : std::span(group).subspan(1)) others.push_back(entry.process);
    if (!others.empty()) page.line("  Within 5% of this: {}", format_processes(others));
  });
}

std::string render_text(const Report& report, const Terminal& terminal) {
  Page page(terminal);
  if (!report.job.processes.empty()) {
    write_heading(page, report);
    if (report.suppressed > 0)
      page.line("{} suppressed", format_count(report.suppressed, "finding"));
    page.some_of(report.groups(), kMaxFindings, "\n",
                 [&](auto& finding) { write_finding(page, finding); });
    write_accounts(page, report);
    write_scopes(page, report);
    write_pinned(page, report);
    write_contexts(page, report.job);
  }
  const std::vector<std::string> warnings = report.job.warnings();
  if (!warnings.empty() && !report.job.processes.empty()) page.line("");
  page.some_of(warnings, kMaxWarnings, "",
               [&](const std::string& warning) { page.paragraph(warning, "vramtrace: ", "  "); });
  return page.take();
}

}  // namespace vramtrace
