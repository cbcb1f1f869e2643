// What each of the job's scopes took and left. It comes from the events, so it lacks what the size
// cap has dropped.
#pragma once

#include <map>
#include <string>

#include "analyzer/model/job.h"
#include "analyzer/model/keeper.h"

namespace vramtrace {

// Reads the events again, if the process has any scope.
void add_scopes(Process& process);

// Keeps only the scope of that name, and fills GpuUse::at with the most that each GPU had in it.
void choose_scope(Process& process, const std::string& name);

using ScopeKeepers = std::map<const ScopeLine*, Keeper>;

// It searches the source for each line, so it is for a chosen scope.
ScopeKeepers keepers_of_scopes(const Job& job);

struct ScopeRow {
  const Process* process;
  const Scope* scope;
  const ScopeUse* use;
};

// For each name that took any memory, the process and GPU where it took most, and where it left
// most if that is another. Largest first.
std::vector<ScopeRow> largest_scopes(const Job& job);

}  // namespace vramtrace
