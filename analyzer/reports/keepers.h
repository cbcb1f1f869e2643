// What `vramtrace keepers` prints: each process's latest census.
#pragma once

#include <string>
#include <vector>

#include "analyzer/model/keeper.h"
#include "analyzer/model/process.h"
#include "analyzer/reports/terminal/terminal.h"

namespace vramtrace {

struct KeepersAnswer {
  const Process* process = nullptr;
  const Census* census = nullptr;  // Null when the process has taken none.
  uint64_t age_ns = 0;
  std::string trouble;  // Why the census is no new one. Empty when it is.
  std::vector<Keeper> keepers;
  uint64_t found_bytes = 0;
  uint64_t not_found_bytes = 0;
};

std::string render_keepers_text(const std::vector<KeepersAnswer>& answers,
                                const Terminal& terminal);
std::string render_keepers_json(const std::vector<KeepersAnswer>& answers);

}  // namespace vramtrace
