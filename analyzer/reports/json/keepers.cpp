#include "analyzer/reports/keepers.h"

#include <nlohmann/json.hpp>

#include "analyzer/findings/growth/keeper_words.h"
#include "analyzer/reports/json/values.h"

namespace vramtrace {

namespace {

Json census_json(const KeepersAnswer& answer) {
  static constexpr std::array kReasons = {"growth", "out-of-memory", "request", "exit"};
  Json json;
  if (answer.census == nullptr) return json;
  json["reason"] = kReasons.at(static_cast<size_t>(answer.census->reason));
  json["age_seconds"] = static_cast<double>(answer.age_ns) / 1e9;
  json["step"] = answer.census->step;
  json["pause_seconds"] = static_cast<double>(answer.census->pause_ns) / 1e9;
  json["out_of_time"] = answer.census->out_of_time;
  json["tensor_bytes"] = answer.found_bytes + answer.not_found_bytes;
  json["not_found_bytes"] = answer.not_found_bytes;
  return json;
}

}  // namespace

Json keeper_json(const Keeper& keeper) {
  static constexpr std::array kKinds = {"variable",  "hook",    "cache",  "exception",
                                        "notebook",  "garbage", "ctx",    "gradient",
                                        "statement", "native",  "unknown"};
  Json json;
  json["path"] = keeper.path;
  json["type"] = keeper.type;
  json["count"] = keeper.count;
  json["bytes"] = keeper.bytes;
  json["site"] = site_json(keeper.site);
  json["probably"] = keeper.site != nullptr && !keeper.is_site_certain;
  json["rivals"] = sites_json(keeper.rivals);
  json["others"] = keeper.others;
  json["kind"] = kKinds.at(static_cast<size_t>(keeper.kind));
  json["used_bytes"] = keeper.used_bytes;
  json["graphs"] = keeper.has_graphs;
  json["step"] = keeper.census->step;
  json["text"] = name_keeper(keeper);
  return json;
}

std::string render_keepers_json(const std::vector<KeepersAnswer>& answers) {
  Json json;
  json["schema"] = 1;
  json["processes"] = Json::array();
  for (const KeepersAnswer& answer : answers) {
    Json& entry = json["processes"].emplace_back();
    entry["host"] = answer.process->identity().host;
    entry["pid"] = answer.process->identity().pid;
    entry["rank"] = answer.process->rank ? Json(*answer.process->rank) : Json();
    entry["simulated"] = answer.process->identity().simulated;
    entry["answered"] = answer.trouble.empty();
    entry["message"] = answer.trouble.empty() ? Json() : Json(answer.trouble);
    entry["census"] = census_json(answer);
    entry["keepers"] = Json::array();
    for (const Keeper& keeper : answer.keepers) entry["keepers"].push_back(keeper_json(keeper));
  }
  return json_text(json);
}

}  // namespace vramtrace
