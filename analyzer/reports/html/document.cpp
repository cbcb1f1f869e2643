// The report as one HTML file: the page's markup, styles and script around its data.
#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "analyzer/analyses/roles.h"
#include "analyzer/base/words.h"
#include "analyzer/blame/places.h"
#include "analyzer/findings/growth/keeper_words.h"
#include "analyzer/reports/html/assets.h"
#include "analyzer/reports/html/views.h"
#include "analyzer/reports/json/values.h"
#include "analyzer/reports/phrases.h"

namespace vramtrace {

namespace html {

namespace {

constexpr size_t kMaxPageBytes = (size_t{5} << 20) - 1;
constexpr size_t kFirstBudget = size_t{3} << 20;
constexpr size_t kLeastBudget = size_t{4} << 10;
constexpr size_t kMaxFindings = 100;
constexpr size_t kMaxScopes = 200;
constexpr size_t kMaxWarnings = 100;
constexpr size_t kMaxProse = 2000;

Json finding_json(const Finding& finding, Tables& tables) {
  Json json;
  json["kind"] = finding.kind;
  json["severity"] = name_of(finding.severity);
  json["summary"] = clipped(finding.summary, kMaxProse);
  json["site"] = tables.site(finding.blame.site);
  if (finding.keeper) {
    json["keeper"] = {
        {"text", clipped(name_keeper(*finding.keeper), kMaxProse)},
        {"site", tables.site(finding.keeper->site)},
        {"remark", finding.keeper->is_site_certain ? "stored here" : "probably stored here"},
        {"rivals", tables.site_list(finding.keeper->rivals)}};
  }
  json["remark"] = clipped(finding.site_remark);
  json["route"] = clipped(route_of(finding.blame));
  json["details"] = Json::array();
  json["held"] = Json::array();
  if (finding.explanation) {
    const Site* library = finding.blame.library_line();
    json["routeSource"] = clipped(library != nullptr ? library->quote() : "");
    json["details"].push_back(clipped(request_sentence(finding), kMaxProse));
    for (const HeldRow& row : rows_worth_showing(*finding.explanation))
      json["held"].push_back({format_size(row.bytes), row.label, clipped(row.where)});
  }
  for (const std::string& text : finding.details)
    json["details"].push_back(clipped(text, kMaxProse));
  json["sequel"] = Json::array();
  for (const std::string& text : finding.sequel) json["sequel"].push_back(clipped(text, kMaxProse));
  json["caveat"] = caveat_of(finding.blame);
  json["imports"] = tables.site_list(finding.imports);
  json["otherLabel"] = clipped(finding.other_sites_label);
  json["others"] = tables.site_list(finding.other_sites);
  json["stack"] = tables.site_list(finding.stack);
  json["fix"] = clipped(finding.fix, kMaxProse);
  return json;
}

// There may be thousands, so the page fills in what is left out.
Json view_json(const View& view, const Process& process) {
  Json json;
  const auto put_list = [&](const char* key, const auto& list) {
    if (!list.empty()) json[key] = list;
  };
  json["process"] = view.process;
  if (view.use != nullptr) json["gpu"] = {view.use->gpu.index, view.use->gpu.ordinal, view.card};
  json["bytes"] = view.peak_bytes;
  json["moments"] = {view.peak_sample, view.end_sample};
  if (view.chosen_sample) json["moments"].push_back(*view.chosen_sample);
  if (view.use != nullptr && view.use->max_tensor_bytes > 0) {
    json["roles"] = Json::array(
        {split_by_role(process, view.use->peak), split_by_role(process, view.use->end)});
    if (view.use->at) json["roles"].push_back(split_by_role(process, *view.use->at));
  }
  if (view.is_stray) json["stray"] = true;
  if (view.replayed) json["replayed"] = true;
  if (view.use != nullptr && !view.use->peak.context_bytes) json["noContextSize"] = true;
  if (view.use != nullptr && !view.use->end.unattributed_bytes) json["noNvml"] = true;
  json["samples"] = view.samples;
  put_list("columns", view.columns);
  put_list("lost", view.lost);
  put_list("utilisation", view.utilisation);
  put_list("steps", view.steps);
  for (const size_t finding : view.findings) {
    if (finding < kMaxFindings) json["findings"].push_back(finding);
  }
  for (const Mark& mark : view.marks) {
    json["marks"].push_back({static_cast<int>(mark.kind), mark.time_us, mark.site,
                             mark.bytes ? Json(*mark.bytes) : Json(), mark.count});
  }
  return json;
}

void add_job(const Report& report, Json& data) {
  const Job& job = report.job;
  data["headline"] = job.processes.empty() ? "nothing was recorded" : headline(report);
  data["simulated"] = job.is_simulated();
  data["duration"] = job.duration_ns() / 1000;
  data["moment"] = static_cast<int>(std::min(report.moment, Report::Moment::kTime));
  if (report.moment == Report::Moment::kFailure) data["at"] = "the failure";
  if (report.moment == Report::Moment::kScope)
    data["at"] = "the peak of " + clipped(report.scope, 60);
  if (job.at_ns) data["at"] = format_moment(*job.at_ns);
  for (size_t role = 0; role < kRoles; ++role) data["roles"].push_back(role_in_words(role));
  data["processes"] = Json::array();
  uint64_t events = 0;
  for (const auto& process : job.processes) {
    data["processes"].push_back({process->label(), clipped(process->identity().host, 64),
                                 process->identity().pid,
                                 clipped(process->folder.filename().string(), 128)});
    events += process->state().events;
  }
  data["events"] = events;
  std::string command;
  if (!job.processes.empty()) {
    for (const std::string& word : job.processes.front()->shown_command) command += word + ' ';
  }
  data["command"] = clipped(command);
}

void add_scopes(const Job& job, const std::vector<View>& views, Tables& tables, Json& data) {
  const std::vector<ScopeRow> rows = largest_scopes(job);
  data["scopeCount"] = rows.size();
  data["scopes"] = Json::array();
  for (const auto& [process, scope, use] :
       std::span(rows).first(std::min(rows.size(), kMaxScopes))) {
    const auto view = std::ranges::find(views, process->use_of(use->device), &View::use);
    if (view == views.end()) continue;
    const auto site_of = [&](const ScopeFigure& figure) {
      return tables.site(figure.lines.empty() ? nullptr : figure.lines[0].blame->site);
    };
    data["scopes"].push_back({{"name", clipped(scope->name)},
                              {"count", scope->entries},
                              {"view", view - views.begin()},
                              {"time", job.time_of(*process, use->peak.time_ns) / 1000},
                              {"peak", {use->peak.bytes, site_of(use->peak)}},
                              {"left", {use->left.bytes, site_of(use->left)}}});
  }
}

void add_tables(const Tables& tables, Json& data) {
  data["sites"] = Json::array();
  for (const Site* site : tables.sites.values) {
    const bool has_function = site->line != 0 && site->function != "<module>";
    data["sites"].push_back({clipped(format_place(site)),
                             has_function ? clipped(site->function, 200) : "",
                             clipped(site->quote()), site->owner == Owner::kUser ? 1 : 0});
  }
  data["frames"] = tables.frames.values;
  data["lines"] = tables.lines.values;
  data["cards"] = Json::array();
  for (const auto& [name, capacity] : tables.cards.values) {
    data["cards"].push_back(Json::array({clipped(name, 100), capacity}));
  }
}

std::string data_text(const Report& report, size_t budget) {
  Json data;
  Tables tables;
  add_job(report, data);
  data["findings"] = Json::array();
  data["suppressed"] = report.suppressed;
  data["findingCount"] = report.findings.size();
  for (const Finding& finding : report.findings) {
    if (data["findings"].size() == kMaxFindings) break;
    data["findings"].push_back(finding_json(finding, tables));
  }
  data["views"] = Json::array();
  const std::vector<View> views = make_views(report, budget, tables);
  for (const View& view : views)
    data["views"].push_back(view_json(view, *report.job.processes[view.process]));
  add_scopes(report.job, views, tables, data);
  add_tables(tables, data);
  const std::vector<std::string> warnings = report.job.warnings();
  data["warnings"] = Json::array();
  data["warningCount"] = warnings.size();
  for (size_t at = 0; at < std::min(warnings.size(), kMaxWarnings); ++at) {
    data["warnings"].push_back(clipped(warnings[at], kMaxProse));
  }

  // Only "<" can end the element that holds it.
  std::string text;
  for (const char letter : data.dump(-1, ' ', false, Json::error_handler_t::replace)) {
    if (letter == '<') {
      text += "\\u003c";
    } else {
      text += letter;
    }
  }
  return text;
}

std::string assemble(const std::string& data) {
  std::string page(kMarkup);
  // The data goes in last, so that nothing in it is taken for a placeholder.
  const auto put = [&](std::string_view placeholder, const std::string& text) {
    page.replace(page.find(placeholder), placeholder.size(), text);
  };
  put("<!-- styles -->", fmt::format("<style>\n{}</style>", kStyles));
  put("<!-- script -->", fmt::format("<script type=\"module\">\n{}</script>", kScript));
  put("<!-- data -->",
      fmt::format(R"(<script id="data" type="application/json">{}</script>)", data));
  return page;
}

}  // namespace

}  // namespace html

std::string render_html(const Report& report) {
  using namespace html;
  Report told = report;
  told.findings = report.groups();
  // How much the stacks' frames take is known only afterwards.
  for (size_t budget = kFirstBudget;; budget /= 3) {
    std::string page = assemble(data_text(told, budget));
    if (page.size() <= kMaxPageBytes || budget < kLeastBudget) return page;
  }
}

}  // namespace vramtrace
