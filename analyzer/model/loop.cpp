#include "analyzer/model/loop.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "analyzer/trace/text.h"

namespace vramtrace {

namespace {

constexpr uint64_t kFewestSteps = 5;
constexpr uint64_t kMostLayers = 128;

// `count` events, of which the last is at `to` and the first after `from`.
double part_within(uint64_t count, uint64_t from, uint64_t to, const Window& window) {
  if (count == 1 || to <= from) {
    return window.first.clock <= to && to <= window.last.clock ? static_cast<double>(count) : 0;
  }
  const uint64_t shared =
      ledger::less_or_zero(std::min(to, window.last.clock), std::max(from, window.first.clock));
  return static_cast<double>(count) * static_cast<double>(shared) / static_cast<double>(to - from);
}

Window overlap(const Activity& activity, const Window& window) {
  return {activity.first.clock > window.first.clock ? activity.first : window.first,
          activity.last.clock < window.last.clock ? activity.last : window.last};
}

std::optional<Loop> loop_of(const Activity& marker, const Window& window) {
  const Loop loop{
      .marker = marker, .steps = count_within(marker, window), .window = overlap(marker, window)};
  if (loop.steps < kFewestSteps || loop.window.ticks() * 2 < window.ticks()) return std::nullopt;
  return loop;
}

// A line of Python is one stack, however many operations it has.
uint64_t most_events_per_step(const Process& process, const Activity& activity) {
  constexpr ptrdiff_t kOfAnyLine = 4;
  const Site* site = process.stacks.blame(activity.stack).site;
  if (site == nullptr || !site->is_python) return kOfAnyLine;
  const std::string_view code = std::string_view(site->source).substr(0, site->source.find('#'));
  const auto is_operation = [](char sign) { return contains("(+-*/@", {&sign, 1}); };
  return std::max(kOfAnyLine, std::ranges::count_if(code, is_operation) + 1);
}

// Of loops in order of their steps, the one that most agree with. A line may allocate a few times
// in each step, and a run may end inside one.
Loop commonest(const Process& process, const std::vector<Loop>& loops) {
  std::map<uint64_t, size_t> votes;  // By steps.
  for (const Loop& loop : loops) votes[loop.steps] = 0;
  for (const Loop& voter : loops) {
    const uint64_t most = most_events_per_step(process, voter.marker);
    for (uint64_t times = 1; times <= most; ++times) {
      const uint64_t fewest = ledger::less_or_zero((voter.steps + times - 1) / times, 1);
      for (auto at = votes.lower_bound(fewest); at != votes.upper_bound(voter.steps / times + 1);
           ++at) {
        ++at->second;
      }
    }
  }
  // Between an epoch and a step that are equally well attested, the step.
  return *std::ranges::max_element(
      loops, {}, [&](const Loop& loop) { return std::pair(votes[loop.steps], loop.steps); });
}

// Stacks that allocate three and four times a step show the step, though none does so once.
void divide_among(Loop& loop, const std::vector<Loop>& loops, uint64_t most_events) {
  const uint64_t count = loop.marker.count;
  const uint64_t slack = loop.marker.length() / kFewestSteps;
  const auto is_near = [&](ledger::Moment one, ledger::Moment other) {
    return std::max(one.clock, other.clock) - std::min(one.clock, other.clock) <= slack;
  };
  std::vector<uint64_t> counts = {count};
  for (const Loop& other : loops) {
    const Activity& peer = other.marker;
    if (peer.holder != nullptr && peer.count * 2 > count &&
        is_near(peer.first, loop.marker.first) && is_near(peer.last, loop.marker.last)) {
      counts.push_back(peer.count);
    }
  }
  most_events = std::min(most_events, std::min(count, loop.steps) / kFewestSteps);
  for (uint64_t events = 1; events <= most_events; ++events) {
    const uint64_t unit = count / events;
    // A first call may take a workspace or two.
    const auto fits = [&](uint64_t other) {
      return other % unit <= std::min<uint64_t>(2, unit / 10);
    };
    if (!std::ranges::all_of(counts, fits)) continue;
    loop.events_per_step = events;
    loop.steps /= events;
    return;
  }
}

// backward() on several losses holds a gradient for each at once.
uint64_t losses_per_call(const ledger::Holder& holder) {
  const uint64_t losses = holder.drains.last_crest.blocks;
  const uint64_t calls = holder.drains.count;
  return calls >= kFewestSteps && holder.allocated.blocks % calls == 0 &&
                 holder.allocated.blocks / calls == losses
             ? losses
             : 1;
}

}  // namespace

uint64_t count_within(const Activity& activity, const Window& window) {
  if (activity.holder == nullptr) {
    return std::llround(
        part_within(activity.count, activity.first.clock, activity.last.clock, window));
  }
  const ledger::Holder& holder = *activity.holder;
  double count = 0;
  uint64_t from = holder.first.clock;
  for (const ledger::Span& span : holder.history) {
    const bool is_last = &span == &holder.history.back();
    count += part_within(is_last ? holder.last_span_allocations : holder.span_allocations, from,
                         span.last.clock, window);
    from = span.last.clock;
  }
  return std::llround(count);
}

bool is_loading(const Sites& sites) {
  return passes_through(sites, {"_apply", "__init__", "reset_parameters", "_init_group", "deepcopy",
                                "load", "load_file", "load_state_dict", "from_pretrained"});
}

bool is_in_sequence(const Sites& sites) {
  return std::ranges::any_of(
      sites, [](const Site* site) { return site->file.ends_with("nn/modules/container.py"); });
}

Loops::Loops(const Process& process) : process_(process) {
  for (const Activity& activity : activities_of(process)) {
    if (activity.holder == nullptr && activity.op != Op::kWait) continue;
    const Sites sites = process.stacks.sites(activity.stack);
    if (is_loading(sites)) {
      if (activity.holder) loaded_blocks_ += process.ledger.at_peak(*activity.holder).blocks;
      continue;
    }
    // One backward() runs each kind of node many times.
    if (activity.count < kFewestSteps || process.records->stacks[activity.stack].backward != 0)
      continue;
    recurring_.push_back(activity);
    // backward() makes one tensor on the caller's thread: the loss's own gradient.
    if (activity.holder && passes_through(sites, {"_make_grads"})) backwards_.push_back(activity);
  }
}

const Site* Loops::model_call_of(const Activity& activity) const {
  return activity.holder ? process_.stacks.blame(activity.stack).model_call : nullptr;
}

// Fewest steps first.
std::vector<Loop> Loops::candidates(const Window& window) const {
  std::vector<Loop> loops;
  for (const Activity& activity : recurring_) {
    if (const auto loop = loop_of(activity, window)) loops.push_back(*loop);
  }
  std::ranges::stable_sort(loops, {}, &Loop::steps);
  return loops;
}

std::optional<Loop> Loops::within(const Window& window) const {
  std::optional<Loop> training;
  for (const Activity& backward : backwards_) {
    auto loop = loop_of(backward, window);
    if (!loop) continue;
    loop->events_per_step = losses_per_call(*backward.holder);
    loop->steps /= loop->events_per_step;
    if (loop->steps >= kFewestSteps && (!training || loop->steps > training->steps))
      training = loop;
  }
  if (training) {
    training->sign = Loop::Sign::kBackward;
    return training;
  }

  std::vector<Loop> loops = candidates(window);
  if (loops.empty()) return std::nullopt;
  const auto in_model = [&](const Loop& loop) { return model_call_of(loop.marker) != nullptr; };
  const auto rarest = std::ranges::find_if(loops, in_model);
  if (rarest == loops.end()) {
    Loop loop = commonest(process_, loops);
    // Lines that agree exactly are better evidence than a common divisor.
    if (std::ranges::count(loops, loop.marker.count, [](auto& one) { return one.marker.count; }) >
        1)
      return loop;
    divide_among(loop, loops, 2 * most_events_per_step(process_, loop.marker));
    return loop;
  }

  // Layers share a stack, so even the model's rarest may run many times in a call. Then a line
  // outside the model, such as the one that makes the input, has the true count.
  Loop call = *rarest;
  std::vector<Loop> layers = loops;
  std::erase_if(layers, [&](const Loop& loop) {
    return model_call_of(loop.marker) != model_call_of(call.marker);
  });
  std::erase_if(loops, [&](const Loop& loop) {
    return in_model(loop) || loop.steps > call.steps + 1 ||
           loop.steps * std::max<uint64_t>(loaded_blocks_, 2) + 1 < call.steps;
  });
  // With no such line, this may be the layers of a single call.
  if (loops.empty() && call.steps <= 2 * loaded_blocks_) return std::nullopt;
  if (loops.empty()) {
    divide_among(call, layers, kMostLayers);
    call.sign = Loop::Sign::kLayer;
    return call;
  }
  call = commonest(process_, loops);
  call.sign = Loop::Sign::kModelCall;
  return call;
}

std::optional<Loop> Loops::main() const {
  const std::vector<Activity>& markers = backwards_.empty() ? recurring_ : backwards_;
  if (markers.empty()) return std::nullopt;
  const Activity& busiest = *std::ranges::max_element(markers, {}, &Activity::count);
  std::optional<Loop> loop = within({busiest.first, busiest.last});
  // The marker may come just before the busiest line in the first step, or after it in the last.
  if (loop) {
    loop->window = {loop->marker.first, loop->marker.last};
    loop->steps = loop->marker.count / loop->events_per_step;
  }
  return loop;
}

uint64_t Loops::model_calls_within(const Window& window) const {
  std::map<const Site*, Loop> rarest;
  for (const Loop& loop : candidates(window)) {
    if (const Site* call = model_call_of(loop.marker)) rarest.try_emplace(call, loop);
  }
  uint64_t most = 0;
  for (const auto& [call, loop] : rarest) {
    const bool is_layer = is_in_sequence(process_.stacks.sites(loop.marker.stack));
    // A sequence has no more layers of one kind than the job has parameters.
    most = std::max(most, loop.steps / (is_layer ? std::max<uint64_t>(loaded_blocks_, 1) : 1));
  }
  return most;
}

}  // namespace vramtrace
