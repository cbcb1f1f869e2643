#include <nlohmann/json.hpp>

#include "analyzer/reports/diff.h"
#include "analyzer/reports/json/values.h"

namespace vramtrace {

namespace {

Json pair_json(const GpuPair& pair) {
  const Side& either = pair.either();
  const auto account = [&](const Side& side) {
    return account_json(side.peak(), side.process != nullptr ? *side.process : *either.process);
  };
  const auto index = [](const Side& side) {
    return side.use != nullptr ? Json(side.use->gpu.index) : Json();
  };
  Json json;
  json["gpu"] = either.use->gpu.index;
  json["gpu_before"] = index(pair.before);
  json["gpu_after"] = index(pair.after);
  json["rank"] = either.process->rank ? Json(*either.process->rank) : Json();
  json["max_total_bytes_before"] = pair.before.highest_bytes();
  json["max_total_bytes_after"] = pair.after.highest_bytes();
  json["before"] = account(pair.before);
  json["after"] = account(pair.after);
  json["sites"] = Json::array();
  for (const LinePair& line : pair.lines) {
    Json entry;
    entry["site"] = known_site_json(line.site());
    entry["site_before"] = site_json(line.before);
    entry["via"] = site_json(line.library_line);
    entry["bytes_before"] = line.bytes_before;
    entry["bytes_after"] = line.bytes_after;
    json["sites"].push_back(std::move(entry));
  }
  return json;
}

}  // namespace

std::string render_diff_json(const Comparison& comparison) {
  Json json;
  json["schema"] = 1;
  json["simulated"] = comparison.is_simulated();
  json["gpus"] = Json::array();
  for (const GpuPair& pair : comparison.gpus) json["gpus"].push_back(pair_json(pair));
  json["environment"] = Json::array();
  for (const SettingChange& change : comparison.environment) {
    Json entry;
    entry["name"] = change.name;
    entry["before"] = change.before ? Json(*change.before) : Json();
    entry["after"] = change.after ? Json(*change.after) : Json();
    json["environment"].push_back(std::move(entry));
  }
  json["warnings"] = comparison.warnings();
  return json_text(json);
}

}  // namespace vramtrace
