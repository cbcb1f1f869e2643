#include "preload/cuda/scopes.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <string>
#include <vector>

#include "preload/base/fork_gate.h"
#include "preload/cuda/lifetime.h"
#include "preload/stacks/capture.h"
#include "proto/ledger/state.h"

namespace vramtrace::preload::cuda {

namespace {

constinit std::mutex early_mutex;
constinit std::atomic<bool> is_early = true;
constinit size_t early_too_deep = 0;

std::vector<std::string>& early_names() {
  static auto& names = *new std::vector<std::string>;
  return names;
}

// Returns whether it was still early, and so whether `change` was called.
bool if_early(const auto& change) {
  if (!is_early) return false;
  const NoFork no_fork;
  const std::lock_guard lock(early_mutex);
  if (!is_early) return false;
  change(early_names());
  return true;
}

void write_scope_mark(Mark mark, const char* name, StackId stack) {
  const uint32_t id = stack_table::string_id(name);
  if (id == 0 && name != nullptr)
    trace::note("the trace had no room for the names of some scopes, which are left out");
  trace::write({.amount = id, .stack = stack, .op = Op::kMark, .detail = detail_of(mark)});
}

void write_scope_mark(Mark mark, const char* name) {
  if (!trace::is_open() || is_lost_to_fork()) return;
  write_scope_mark(mark, name, capture_stack(NativeFrames::kWithoutPythonLine).id);
}

}  // namespace

void enter_scope(const char* name) {
  const auto remember = [&](std::vector<std::string>& names) {
    if (names.size() < ledger::kMaxOpenScopes) {
      names.emplace_back(name);
    } else {
      ++early_too_deep;
    }
  };
  if (!if_early(remember)) write_scope_mark(Mark::kScope, name);
}

void leave_scope(const char* name) {
  const auto forget = [&](std::vector<std::string>& names) {
    const auto found = std::find_if(names.rbegin(), names.rend(),
                                    [&](auto& open) { return name == nullptr || open == name; });
    if (early_too_deep > 0) {
      --early_too_deep;
    } else if (found != names.rend()) {
      names.erase(found.base() - 1);
    }
  };
  if (!if_early(forget)) write_scope_mark(Mark::kScopeEnd, name);
}

void write_early_scopes() {
  if_early([](const std::vector<std::string>& names) {
    for (const std::string& name : names) write_scope_mark(Mark::kScope, name.c_str(), 0);
    for (; early_too_deep > 0; --early_too_deep) write_scope_mark(Mark::kScope, nullptr, 0);
    is_early = false;
  });
}

}  // namespace vramtrace::preload::cuda
