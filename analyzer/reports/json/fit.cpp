#include <nlohmann/json.hpp>

#include "analyzer/reports/fit.h"
#include "analyzer/reports/json/values.h"

namespace vramtrace {

namespace {

Json value_json(const Trial* trial) {
  return trial != nullptr && trial->value ? Json(*trial->value) : Json();
}

Json peak_json(const Trial& trial) {
  Json json;
  uint64_t most = 0;
  for (const auto& process : trial.job->processes) {
    for (const GpuUse& use : process->gpus) {
      if (use.highest.bytes <= most) continue;
      most = use.highest.bytes;
      json = account_json(use.peak, *process);
    }
  }
  return json;
}

}  // namespace

std::string render_fit_json(const FitReport& report) {
  const Trial& shown = report.shown();
  const Trial* broken = report.broken();
  Json json;
  json["schema"] = 1;
  json["simulated"] = true;
  json["fits"] = broken == nullptr && report.best() != nullptr;
  json["value"] = value_json(broken == nullptr ? report.best() : nullptr);
  json["peak_bytes"] = report.peak_bytes();
  json["capacity_bytes"] = report.capacity_bytes;
  json["margin_bytes"] = report.margin_bytes;
  json["steps"] = shown.progress.steps;
  json["trials"] = Json::array();
  for (const Trial& trial : report.trials) {
    json["trials"].push_back(
        {{"value", value_json(&trial)}, {"fits", trial.fits()}, {"peak_bytes", trial.peak_bytes}});
  }
  json["peak"] = peak_json(shown);
  json["error"] = broken != nullptr ? Json(describe_broken(*broken)) : Json();
  json["warnings"] = report.warnings;
  return json_text(json);
}

}  // namespace vramtrace
