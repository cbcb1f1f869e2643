#include <nlohmann/json.hpp>

#include "analyzer/analyses/roles.h"
#include "analyzer/analyses/steps.h"
#include "analyzer/model/coverage.h"
#include "analyzer/model/hidden_growth.h"
#include "analyzer/reports/json/values.h"
#include "analyzer/reports/report.h"

namespace vramtrace {

namespace {

template <typename Value>
Json or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

const char* name_of(Blame::Basis basis) {
  static constexpr std::array kNames = {"own-line",   "backward",     "thread-start",
                                        "collective", "library-line", "none"};
  return kNames.at(static_cast<size_t>(basis));
}

Json context_json(const GpuUse& use, const Process& process) {
  const trace::Context context = context_of(use);
  const Blame& blame = process.stacks.blame(context.stack);
  Json json;
  json["bytes"] = use.had_context ? or_null(context.bytes) : Json(0);
  json["estimated"] = context.estimated;
  json["discovered"] = context.discovered;
  json["seen_by_cupti"] = context.seen_by_cupti;
  json["api"] = blame.api;
  json["library"] = or_null(blame.library);
  json["site"] = known_site_json(blame.site);
  json["stack"] = sites_json(process.stacks.sites(context.stack));
  return json;
}

Json lines_json(const std::vector<AccountLine>& lines, const Process& process) {
  Json json = Json::array();
  for (const AccountLine& line : lines) {
    Json entry;
    entry["site"] = known_site_json(line.blame->site);
    entry["bytes"] = line.bytes;
    entry["count"] = line.count;
    entry["via"] = site_json(line.blame->via);
    entry["libraries"] = line.bytes_by_library;
    entry["autograd_nodes"] = line.bytes_by_node;
    entry["stack"] = sites_json(process.stacks.sites(line.blame->stack));
    json.push_back(std::move(entry));
  }
  return json;
}

Json hidden_growth_json(const GpuUse& use, const Process& process) {
  static constexpr std::array kEvidence = {"module-load", "after-call", "sampled"};
  Json json = Json::array();
  for (const HiddenGrowth& growth : hidden_growth_of(process, use.gpu.ordinal)) {
    Json entry;
    entry["site"] = known_site_json(growth.blame->site);
    entry["bytes"] = growth.bytes;
    entry["seconds"] = static_cast<double>(growth.time_ns) / 1e9;
    entry["evidence"] = kEvidence.at(static_cast<size_t>(growth.evidence));
    entry["library"] = or_null(growth.blame->library);
    json.push_back(std::move(entry));
  }
  return json;
}

Json gpu_json(const GpuUse& use, const Process& process) {
  Json json;
  json["gpu"] = use.gpu.index;
  json["ordinal"] = use.gpu.ordinal;
  json["uuid"] = use.gpu.uuid;
  json["name"] = use.gpu.name;
  json["capacity_bytes"] = use.gpu.total_bytes;
  json["max_tensor_bytes"] = use.max_tensor_bytes;
  json["max_total_bytes"] = use.highest.bytes;
  json["context"] = context_json(use, process);
  json["hidden_growth"] = hidden_growth_json(use, process);
  json["peak"] = account_json(use.peak, process);
  json["end"] = account_json(use.end, process);
  if (use.at) json["at"] = account_json(*use.at, process);
  return json;
}

Json loop_json(const Process& process) {
  Json json;
  const std::optional<Loop> loop = main_loop_of(process);
  if (!loop) return json;
  json["steps"] = loop->steps;
  json["exact"] = true;
  json["seconds_per_step"] = static_cast<double>(loop->step_ns) / 1e9;
  json["site"] = known_site_json(process.stacks.site(loop->stack));
  return json;
}

Json scope_lines_json(const ScopeFigure& figure, const ScopeKeepers& keepers) {
  Json json = Json::array();
  for (const ScopeLine& line : figure.lines) {
    const auto keeper = keepers.find(&line);
    json.push_back({{"site", known_site_json(line.blame->site)},
                    {"bytes", line.bytes},
                    {"count", line.count},
                    {"keeper", keeper != keepers.end() ? keeper_json(keeper->second) : Json()}});
  }
  return json;
}

Json scope_json(const Scope& scope, const Process& process, const ScopeKeepers& keepers) {
  Json json;
  json["name"] = scope.name;
  json["count"] = scope.entries;
  json["seconds"] = to_seconds(scope.nanoseconds);
  json["gpus"] = Json::array();
  for (const ScopeUse& use : scope.uses) {
    json["gpus"].push_back({{"gpu", process.gpu(use.device).index},
                            {"peak_bytes", use.peak.bytes},
                            {"left_bytes", use.left.bytes},
                            {"setup_bytes", use.setup_bytes},
                            {"peak_sites", scope_lines_json(use.peak, keepers)},
                            {"left_sites", scope_lines_json(use.left, keepers)}});
  }
  return json;
}

Json process_json(const Process& process, const ScopeKeepers& keepers) {
  Json json;
  json["host"] = process.identity().host;
  json["pid"] = process.identity().pid;
  json["rank"] = or_null(process.rank);
  json["command"] = process.shown_command;
  json["complete"] = process.is_complete();
  json["exit_status"] = process.records->exit ? Json(process.records->exit->status) : Json();
  json["events"] = process.state().events;
  json["dropped_events"] = process.dropped_events;
  json["loop"] = loop_json(process);
  json["gpus"] = Json::array();
  for (const GpuUse& use : process.gpus) json["gpus"].push_back(gpu_json(use, process));
  json["pinned"]["peak"] = account_json(process.pinned_peak, process);
  json["pinned"]["end"] = account_json(process.pinned_end, process);
  json["scopes"] = Json::array();
  for (const Scope& scope : process.scopes)
    json["scopes"].push_back(scope_json(scope, process, keepers));
  return json;
}

void add_stage(const Stage& stage, Json& json) {
  json["phase"] = stage.phase != Phase::kNone ? Json(name_of(stage.phase)) : Json();
  json["step"] = or_null(stage.step);
  json["scope"] = or_null(stage.scope);
}

void add_explanation(const Explanation& explanation, Json& json) {
  const FailedRequest& failed = explanation.request;
  Json request;
  request["operator"] = or_null(failed.operator_name);
  request["shape"] = failed.sizes.empty() ? Json() : Json(failed.sizes);
  request["dtype"] = or_null(failed.dtype);
  request["module"] = or_null(failed.layer);
  request["module_type"] = or_null(failed.layer_type);
  request["autograd_node"] = or_null(failed.autograd_node);
  add_stage(failed.stage, request);
  json["request"] = std::move(request);
  json["held"] = Json::array();
  for (const HeldRow& row : explanation.held) {
    json["held"].push_back({{"role", row.role},
                            {"bytes", row.bytes},
                            {"scales_with_batch", row.scales_with_batch},
                            {"where", row.where}});
  }
  json["remedies"] = Json::array();
  for (const Advice& advice : explanation.remedies) {
    json["remedies"].push_back({{"name", advice.name},
                                {"text", advice.text},
                                {"frees_bytes", advice.frees_bytes},
                                {"needs_next", !advice.is_enough},
                                {"frees_at_least", advice.is_least}});
  }
}

Json finding_json(const Finding& finding) {
  Json json;
  json["kind"] = finding.kind;
  json["severity"] = name_of(finding.severity);
  json["gpus"] = finding.gpus;
  json["pids"] = Json::array();
  for (const Process* process : finding.processes) json["pids"].push_back(process->identity().pid);
  json["bytes"] = finding.bytes;
  json["site"] = site_json(finding.blame.site);
  json["keeper"] = finding.keeper ? keeper_json(*finding.keeper) : Json();
  json["scope"] = or_null(finding.scope);
  json["basis"] = name_of(finding.blame.basis);
  json["via"] = site_json(finding.blame.via);
  json["api"] = or_null(finding.blame.api);
  json["library"] = or_null(finding.blame.library);
  json["imports"] = sites_json(finding.imports);
  json["other_sites"] = sites_json(finding.other_sites);
  json["stack"] = sites_json(finding.stack);
  json["summary"] = finding.summary;
  json["details"] = finding.details;
  json["figures"] = finding.figures;
  if (!finding.cause.empty()) json["cause"] = finding.cause;
  json["fix"] = finding.fix;
  if (finding.explanation) add_explanation(*finding.explanation, json);
  return json;
}

}  // namespace

Json site_json(const Site* site) {
  Json json;
  if (site == nullptr) return json;
  json["file"] = site->file;
  json["line"] = site->line;
  json["function"] = site->function;
  json["source"] = site->quote();
  return json;
}

Json known_site_json(const Site* site) {
  static const Site kUnknown;
  return site_json(site != nullptr ? site : &kUnknown);
}

Json sites_json(const Sites& sites) {
  Json json = Json::array();
  for (const Site* site : sites) json.push_back(site_json(site));
  return json;
}

Json account_json(const Account& account, const Process& process) {
  Json json;
  json["seconds"] = static_cast<double>(account.time_ns) / 1e9;
  add_stage(stage_of(process, account.request, account.moment), json);
  json["total_bytes"] = account.total_bytes();
  json["tensor_bytes"] = account.tensor_bytes;
  json["cached_bytes"] = account.cached_bytes;
  json["direct_bytes"] = account.direct_bytes;
  json["context_bytes"] = or_null(account.context_bytes);
  json["unattributed_bytes"] = or_null(account.unattributed_bytes);
  json["sites"] = lines_json(account.lines, process);
  json["cache_sites"] = lines_json(account.cache_lines, process);
  json["modules"] = Json::array();
  for (const LayerRow& row : fold_layers(*process.records, account.layers)) {
    json["modules"].push_back({{"name", row.name},
                               {"type", row.type},
                               {"bytes", row.bytes},
                               {"count", row.count},
                               {"layers", row.layers}});
  }
  const RoleBytes roles = split_by_role(process, account);
  for (size_t role = 0; role < kRoles; ++role) {
    json["tensor_roles"][kRoleNames[role]] = roles[role];
  }
  return json;
}

std::string json_text(const Json& json) {
  return json.dump(1, ' ', false, Json::error_handler_t::replace) + '\n';
}

std::string render_json(const Report& report) {
  Json json;
  json["schema"] = 1;
  json["simulated"] = report.job.is_simulated();
  const Coverage coverage = coverage_of(report.job);
  json["gaps"] = coverage.gaps;
  for (const std::string& reason : coverage.lost_lines) json["gaps"].push_back(reason);
  json["warnings"] = nullptr;
  json["processes"] = Json::array();
  for (const auto& process : report.job.processes)
    json["processes"].push_back(process_json(*process, report.scope_keepers));
  json["findings"] = Json::array();
  const auto leads = leads_of(report.findings);
  for (size_t at = 0; at < leads.size(); ++at) {
    json["findings"].emplace_back(finding_json(report.findings[at]))["part_of"] =
        or_null(leads[at]);
  }
  json["suppressed"] = report.suppressed;
  json["warnings"] = report.job.warnings();
  return json_text(json);
}

}  // namespace vramtrace
