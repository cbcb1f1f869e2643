#include "proto/ledger/scopes.h"

#include <algorithm>
#include <utility>

namespace vramtrace::ledger {

namespace {

ScopeLevel level_of(const OpenScope& scope, uint16_t device) {
  const auto known = std::ranges::find(scope.levels, device, &ScopeLevel::device);
  return known != scope.levels.end() ? *known : ScopeLevel{device};
}

// An allocation raises one figure, however many scopes are open. They learn of it here.
void share_highs(State& state) {
  for (uint16_t ordinal = 0; ordinal < kHost; ++ordinal) {
    Device& device = state.devices[ordinal];
    const uint64_t most = std::exchange(device.most_since_scope_mark, device.now.live());
    if (most == 0) continue;
    for (OpenScope& scope : state.open_scopes) {
      const auto known = std::ranges::find(scope.levels, ordinal, &ScopeLevel::device);
      ScopeLevel& level =
          known != scope.levels.end() ? *known : scope.levels.emplace_back(ScopeLevel{ordinal});
      level.most = std::max(level.most, most);
    }
  }
}

void enter(State& state, const Event& mark) {
  if (state.open_scopes.size() == kMaxOpenScopes) {
    ++state.scopes_too_deep;
    return;
  }
  OpenScope scope{++state.scopes_entered, static_cast<uint32_t>(mark.amount), mark.thread};
  for (uint16_t ordinal = 0; ordinal < kHost; ++ordinal) {
    const uint64_t live = state.devices[ordinal].now.live();
    if (live > 0) scope.levels.push_back({ordinal, live, live});
  }
  state.open_scopes.push_back(std::move(scope));
}

void leave(State& state, const Event& mark) {
  if (state.scopes_too_deep > 0) {
    --state.scopes_too_deep;
    return;
  }
  std::vector<OpenScope>& open = state.open_scopes;
  const auto is_named = [&](const OpenScope& scope) {
    return mark.amount == 0 || scope.name == mark.amount;
  };
  auto found = std::find_if(open.rbegin(), open.rend(), [&](const OpenScope& scope) {
    return is_named(scope) && scope.thread == mark.thread;
  });
  if (found == open.rend()) found = std::find_if(open.rbegin(), open.rend(), is_named);
  if (found != open.rend()) open.erase(found.base() - 1);
}

}  // namespace

void add_scope_mark(State& state, const Event& mark) {
  share_highs(state);
  mark.mark() == Mark::kScope ? enter(state, mark) : leave(state, mark);
}

Rise rise_in(const State& state, const OpenScope& scope) {
  Rise rise;
  for (uint16_t ordinal = 0; ordinal < kHost; ++ordinal) {
    const Device& device = state.devices[ordinal];
    const ScopeLevel level = level_of(scope, ordinal);
    const uint64_t most = std::max(level.most, device.most_since_scope_mark);
    rise = {std::max(rise.highest, less_or_zero(most, level.start)),
            std::max(rise.now, less_or_zero(device.now.live(), level.start))};
  }
  return rise;
}

}  // namespace vramtrace::ledger
