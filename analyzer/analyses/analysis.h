// What several findings need to know of a job, worked out once.
#pragma once

#include <algorithm>
#include <iterator>
#include <optional>
#include <set>
#include <vector>

#include "analyzer/analyses/hidden_leaks.h"
#include "analyzer/analyses/leaks.h"
#include "analyzer/analyses/oom.h"
#include "analyzer/analyses/placement.h"
#include "analyzer/model/job.h"

namespace vramtrace {

struct FindOptions {
  std::optional<std::set<uint32_t>> expected_gpus;  // By index.
};

struct Analysis : FindOptions {
  Analysis(const Job& whole, const FindOptions& options)
      : FindOptions(options), job(whole), placements(judge_placements(whole)) {
    for (const auto& process : job.processes) {
      const std::vector<Oom> own = ooms_of(*process);
      ooms.insert(ooms.end(), own.begin(), own.end());
      std::vector<Leak> own_leaks = leaks_of(*process, *job.code, own);
      std::ranges::move(hidden_leaks_of(*process, own, own_leaks),
                        std::back_inserter(hidden_leaks));
      std::ranges::move(own_leaks, std::back_inserter(leaks));
    }
  }

  bool allows(uint32_t gpu) const { return !expected_gpus || expected_gpus->contains(gpu); }

  const Job& job;
  // Each in the order of the job's processes.
  std::vector<Placement> placements;
  std::vector<Oom> ooms;
  std::vector<Leak> leaks;
  std::vector<HiddenLeak> hidden_leaks;
};

}  // namespace vramtrace
