#include "analyzer/analyses/scopes.h"

#include <algorithm>
#include <set>
#include <unordered_map>
#include <utility>

#include "analyzer/analyses/keepers.h"
#include "analyzer/analyses/playback.h"

namespace vramtrace {

namespace {

constexpr size_t kMaxScopeLines = 5;

struct NetChange {
  int64_t bytes = 0;
  int64_t blocks = 0;

  // A damaged trace may overflow.
  void add(NetChange more) {
    __builtin_add_overflow(bytes, more.bytes, &bytes);
    __builtin_add_overflow(blocks, more.blocks, &blocks);
  }
};

// One entry into a scope, on one GPU.
class EntryTally {
 public:
  // An older block that is freed makes room, and takes nothing from any line.
  void add_older(NetChange change) { total_.add(change); }

  void add(uint32_t stack, NetChange change, uint64_t time_ns) {
    // As in the ledger, a new peak copies nothing.
    OfStack& own = stacks_[stack];
    if (std::exchange(own.peak_number, peak_number_) != peak_number_) own.at_peak = own.now;
    own.now.add(change);
    total_.add(change);
    changed_ns = time_ns;
    if (total_.bytes <= peak_bytes) return;
    peak_bytes = total_.bytes;
    peak_ns = time_ns;
    ++peak_number_;
  }

  void add_setup(NetChange change) {
    setup_.add(change);
    setup_bytes = std::max(setup_bytes, setup_.bytes);
  }

  // Largest first.
  std::vector<ScopeLine> lines(const Stacks& stacks, bool at_peak) const {
    std::vector<std::pair<uint32_t, NetChange>> held;
    for (const auto& [stack, own] : stacks_) {
      const NetChange change = at_peak && own.peak_number == peak_number_ ? own.at_peak : own.now;
      if (change.bytes > 0) held.emplace_back(stack, change);
    }
    std::ranges::sort(held, std::greater(),
                      [](auto& one) { return std::pair(one.second.bytes, one.first); });
    std::vector<ScopeLine> found;
    std::map<const Site*, size_t> indexes;
    for (const auto& [stack, change] : held) {
      const Blame& blame = stacks.blame(stack);
      const auto [known, is_new] = indexes.try_emplace(blame.site, found.size());
      ScopeLine& line = is_new ? found.emplace_back(ScopeLine{&blame}) : found[known->second];
      line.bytes += change.bytes;
      line.count += change.blocks;
      line.stacks.push_back(stack);
    }
    std::ranges::stable_sort(found, std::greater(), &ScopeLine::bytes);
    return found;
  }

  int64_t peak_bytes = 0;
  uint64_t peak_ns = 0;
  uint64_t changed_ns = 0;
  int64_t setup_bytes = 0;
  uint64_t highest_bytes = 0;
  uint64_t highest_event = 0;

 private:
  struct OfStack {
    NetChange now;
    NetChange at_peak;
    uint64_t peak_number = 0;
  };

  std::unordered_map<uint32_t, OfStack> stacks_;
  NetChange total_;
  NetChange setup_;
  uint64_t peak_number_ = 0;
};

class ScopeFollower : public Listener {
 public:
  explicit ScopeFollower(const Process& process) : process_(process) {}

  void resume(uint64_t time_ns, uint64_t /*dropped*/, std::span<const Event> /*held*/,
              const ledger::State& state) override {
    leave_all();
    now_ns_ = time_ns;
    births_ = {};
    if (!state.shutdown_ns) follow(state);
  }

  void hear(const Event& event, uint32_t owner, const ledger::State& state) override {
    now_ns_ = event.time_ns;
    if (state.shutdown_ns) return leave_all();
    if (event.op == Op::kMark) return follow(state);
    if (event.op > Op::kFree || event.memory() == Memory::kCache ||
        event.memory() == Memory::kPinned)
      return;
    const bool is_new = event.op == Op::kAlloc;
    const Birth birth = birth_of(event, state);
    const auto bytes = static_cast<int64_t>(event.amount & INT64_MAX);
    const NetChange change = is_new ? NetChange{bytes, 1} : NetChange{-bytes, -1};
    const uint64_t live = state.devices[event.device].now.live();
    for (Entry& entry : open_) {
      EntryTally& tally = entry.tallies[event.device];
      if (birth.is_setup) {
        tally.add_setup(change);
      } else if (birth.scopes_entered < entry.number) {
        tally.add_older(change);
      } else {
        tally.add(owner, change, now_ns_);
      }
      if (live <= tally.highest_bytes) continue;
      tally.highest_bytes = live;
      tally.highest_event = state.events;
    }
  }

  std::vector<Scope> finish() {
    leave_all();
    std::erase_if(scopes_, [](const Scope& scope) { return scope.name.empty(); });
    return std::move(scopes_);
  }

 private:
  struct Entry {
    uint64_t number = 0;
    size_t scope = 0;
    uint64_t entered_ns = 0;
    std::map<uint16_t, EntryTally> tallies;
  };

  struct Birth {
    uint64_t key = 0;
    uint32_t group = 0;
    bool is_setup = false;
    uint64_t scopes_entered = 0;  // 0 for a block from outside every scope.
  };

  Birth birth_of(const Event& block, const ledger::State& state) {
    Birth birth{block.address, block_group_of(block)};
    if (Birth* known = births_.find(birth.key, birth.group)) {
      if (block.op == Op::kFree) birth = *known;
      births_.erase(known);
    }
    if (block.op == Op::kFree || open_.empty()) return birth;
    birth.is_setup = is_library_setup(block);
    birth.scopes_entered = state.scopes_entered;
    if (births_.size() < ledger::kMaxBlocks) births_.insert(birth);
    return birth;
  }

  // A tensor has a dtype, and a workspace is asked for as bare bytes.
  bool is_library_setup(const Event& block) const {
    if (block.memory() == Memory::kTensor) {
      return is_surely_workspace(block.amount) ||
             (block.shape == 0 && process_.stacks.pytorch().may_be_workspace(block.amount));
    }
    return process_.uses_pytorch() && is_handle_library(process_.stacks.blame(block.stack).library);
  }

  // The ledger has decided which scopes are open.
  void follow(const ledger::State& state) {
    std::erase_if(open_, [&](const Entry& entry) {
      if (std::ranges::count(state.open_scopes, entry.number, &ledger::OpenScope::number) > 0)
        return false;
      leave(entry);
      return true;
    });
    for (const ledger::OpenScope& open : state.open_scopes) {
      if (!open_.empty() && open.number <= open_.back().number) continue;
      const auto [known, is_new] = indexes_.try_emplace(open.name, scopes_.size());
      if (is_new) scopes_.push_back({process_.records->strings[open.name]});
      Entry& entry = open_.emplace_back(Entry{open.number, known->second, now_ns_});
      for (const GpuUse& use : process_.gpus) {
        EntryTally& tally = entry.tallies[use.gpu.ordinal];
        tally.highest_bytes = state.devices[use.gpu.ordinal].now.live();
        tally.highest_event = state.events;
      }
    }
  }

  void leave_all() {
    for (const Entry& entry : std::exchange(open_, {})) leave(entry);
  }

  void leave(const Entry& entry) {
    Scope& scope = scopes_[entry.scope];
    ++scope.entries;
    scope.nanoseconds += less_or_zero(now_ns_, entry.entered_ns);
    for (const auto& [device, tally] : entry.tallies) {
      const auto known = std::ranges::find(scope.uses, device, &ScopeUse::device);
      ScopeUse& use =
          known != scope.uses.end() ? *known : scope.uses.emplace_back(ScopeUse{device});
      const auto figure = [&](uint64_t bytes, std::vector<ScopeLine> lines, uint64_t time_ns) {
        if (lines.size() > kMaxScopeLines) lines.resize(kMaxScopeLines);
        return ScopeFigure{bytes, std::move(lines), entry.entered_ns, time_ns};
      };
      use.setup_bytes = std::max<uint64_t>(use.setup_bytes, tally.setup_bytes);
      if (use.highest_event == 0 || tally.highest_bytes > use.highest_bytes) {
        use.highest_bytes = tally.highest_bytes;
        use.highest_event = tally.highest_event;
      }
      if (std::cmp_greater(tally.peak_bytes, use.peak.bytes))
        use.peak = figure(tally.peak_bytes, tally.lines(process_.stacks, true), tally.peak_ns);
      std::vector<ScopeLine> left = tally.lines(process_.stacks, false);
      uint64_t bytes = 0;
      for (const ScopeLine& line : left) bytes += line.bytes;
      if (bytes > use.left.bytes) use.left = figure(bytes, std::move(left), tally.changed_ns);
    }
  }

  const Process& process_;
  uint64_t now_ns_ = 0;
  std::vector<Entry> open_;
  ledger::FlatMap<Birth> births_;
  std::vector<Scope> scopes_;
  std::unordered_map<uint32_t, size_t> indexes_;  // By name.
};

class AccountTaker : public Listener {
 public:
  AccountTaker(Process& process, const Scope& scope) : process_(process), scope_(scope) {}

  void resume(uint64_t time_ns, uint64_t /*dropped*/, std::span<const Event> /*held*/,
              const ledger::State& state) override {
    hear({.time_ns = time_ns, .op = Op::kMark}, 0, state);
  }

  void hear(const Event& event, uint32_t /*owner*/, const ledger::State& state) override {
    for (const ScopeUse& wanted : scope_.uses) {
      if (wanted.highest_event != state.events) continue;
      for (GpuUse& use : process_.gpus) {
        if (use.gpu.ordinal != wanted.device) continue;
        use.at = make_account(state, wanted.device, process_.stacks);
        if (!use.peak.context_bytes) use.at->context_bytes.reset();
        use.at->moment = state.now;
        if (event.op == Op::kAlloc) use.at->request = state.request_of(event);
      }
    }
  }

 private:
  Process& process_;
  const Scope& scope_;
};

}  // namespace

void add_scopes(Process& process) {
  if (process.state().scopes_entered == 0) return;
  ScopeFollower follower(process);
  play_back({}, process, follower);
  process.scopes = follower.finish();
  if (process.state().scopes_too_deep > 0)
    process.warnings.emplace_back(
        "too many scopes were entered and never left, so later ones are left out");
  if (process.dropped_events > 0)
    process.warnings.emplace_back("the figures of scopes lack the events that were dropped");
}

void choose_scope(Process& process, const std::string& name) {
  std::erase_if(process.scopes, [&](const Scope& scope) { return scope.name != name; });
  if (process.scopes.empty()) return;
  AccountTaker taker(process, process.scopes.front());
  play_back({}, process, taker);
}

ScopeKeepers keepers_of_scopes(const Job& job) {
  ScopeKeepers keepers;
  for (const auto& process : job.processes) {
    const auto add = [&](uint16_t device, const ScopeFigure& figure, uint64_t since_ns) {
      for (const ScopeLine& line : figure.lines) {
        const Kept kept{
            device, {line.stacks.begin(), line.stacks.end()}, {}, since_ns, line.blame->stack};
        std::optional<Keeper> keeper = keeper_of(*process, *job.code, kept);
        if (!keeper || keeper->is_nameless()) continue;
        // Other scopes, such as other tests, may well store into the same keeper.
        if (!keeper->is_site_certain &&
            std::ranges::count(process->stacks.sites(line.blame->stack), keeper->site) == 0)
          keeper->site = nullptr;
        keepers.emplace(&line, std::move(*keeper));
      }
    };
    for (const Scope& scope : process->scopes) {
      for (const ScopeUse& use : scope.uses) {
        add(use.device, use.peak, use.peak.entered_ns);
        add(use.device, use.left, use.left.time_ns);
      }
    }
  }
  return keepers;
}

std::vector<ScopeRow> largest_scopes(const Job& job) {
  std::vector<ScopeRow> rows;
  for (const auto& process : job.processes) {
    for (const Scope& scope : process->scopes) {
      for (const ScopeUse& use : scope.uses) rows.push_back({process.get(), &scope, &use});
    }
  }
  const auto size_of = [](const ScopeRow& row) {
    return std::max(row.use->peak.bytes, row.use->left.bytes);
  };
  std::ranges::stable_sort(rows, std::greater(), size_of);
  std::map<std::string_view, const ScopeUse*> most_left;
  for (const ScopeRow& row : rows) {
    const ScopeUse*& most = most_left.try_emplace(row.scope->name, row.use).first->second;
    if (row.use->left.bytes > most->left.bytes) most = row.use;
  }
  std::set<std::string_view> seen;
  std::erase_if(rows, [&](const ScopeRow& row) {
    return size_of(row) == 0 ||
           (!seen.insert(row.scope->name).second && row.use != most_left.at(row.scope->name));
  });
  return rows;
}

}  // namespace vramtrace
