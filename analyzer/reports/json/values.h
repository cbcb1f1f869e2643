// The SITE, KEEPER and ACCOUNT of the JSON contract, for every command that prints them.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "analyzer/model/keeper.h"
#include "analyzer/model/process.h"

namespace vramtrace {

using Json = nlohmann::ordered_json;

Json site_json(const Site* site);
// Where the contract always has a SITE, so that scripts need no test for null.
Json known_site_json(const Site* site);
Json sites_json(const Sites& sites);
Json keeper_json(const Keeper& keeper);
Json account_json(const Account& account, const Process& process);

// As a command prints it.
std::string json_text(const Json& json);

}  // namespace vramtrace
