#include "simulator/pytorch/caveats.h"

#include <dlfcn.h>

#include <atomic>
#include <bit>

#include "simulator/pytorch/python.h"

namespace vramtrace::simulator::pytorch {
namespace {

// A number that Python has read is looked for in the arguments of this many operators after it.
constexpr int kOperatorsAfterRead = 32;
constexpr uint64_t kOperatorsBetweenLooks = 8;  // For an optimizer.

struct {
  void (*tell_recorder)(Caveat);
  std::atomic<bool> has_optimizer;
  std::atomic<bool> has_stepped;
  std::atomic<bool> has_convolved;
} job;

thread_local struct {
  uint64_t operators;
  // The integers that Python has read last, if they were made up.
  std::array<int64_t, 8> made_up;
  size_t made_up_count;
  int operators_left;
} thread;

bool has_argument(const Operands& in, int64_t number) {
  return std::ranges::any_of(in, [&](const Operand& operand) {
    return operand.kind == Operand::Kind::kNumber ? operand.elements.value()[0] == number
                                                  : has_argument(operand.items, number);
  });
}

bool has_size(const Operands& operands, int64_t number, bool only_on_device) {
  return std::ranges::any_of(operands, [&](const Operand& operand) {
    return has_size(operand.items, number, only_on_device) ||
           ((!only_on_device || operand.kind == Operand::Kind::kDeviceTensor) &&
            std::ranges::count(operand.sizes, number) > 0);
  });
}

// Each look searches the whole heap. Most jobs need only one.
void look_for_idle_weights() {
  constexpr uint64_t kStepsWithALook = 32;
  static std::atomic<uint64_t> steps;
  static std::atomic<bool> are_all_trained;
  const uint64_t step = ++steps;
  if (are_all_trained || !job.tell_recorder ||
      (step > kStepsWithALook && !std::has_single_bit(step)))
    return;
  are_all_trained = !has_idle_weights();
  tell(are_all_trained ? Caveat::kWeightsTrained : Caveat::kWeightsIdle);
}

}  // namespace

void find_recorder() {
  job.tell_recorder = reinterpret_cast<void (*)(Caveat)>(dlsym(RTLD_DEFAULT, "vramtrace_caveat"));
  if (!job.tell_recorder) dlerror();
}

void tell(Caveat caveat) {
  if (job.tell_recorder) job.tell_recorder(caveat);
}

void begin_read(Frame& frame, const Operand& source) {
  const Frame* outermost = &frame;
  while (outermost->outer) outermost = outermost->outer;
  const std::string_view asked = outermost->name;
  const bool is_by_python = is_any_of(
      asked, {"is_nonzero", "item", "_local_scalar_dense", "allclose", "to", "_to_copy", "copy"});
  if (source.kind != Operand::Kind::kDeviceTensor || source.certainty() == Certainty::kKnown ||
      !is_by_python || !is_python_thread()) {
    return;
  }
  if (source.is_flags() && frame.name != "copy") {
    frame.flag = flag_that_passes_check();
    if (frame.flag) return;
  }
  if (!job.has_stepped) tell(Caveat::kMadeUpRead);
  if (!is_any_of(source.dtype.name, {"int32", "int64"}) || asked == "is_nonzero") return;
  tell(Caveat::kIntegerRead);
  const std::vector<Number> numbers = source.elements.value_or(Elements{{0}}).numbers;
  thread.made_up_count = std::min(numbers.size(), thread.made_up.size());
  std::copy_n(numbers.begin(), thread.made_up_count, thread.made_up.begin());
  thread.operators_left = kOperatorsAfterRead;
}

bool is_following_integers() { return thread.operators_left > 0; }

// A 1 is an axis or a default far more often than a size. An empty tensor may be empty for other
// reasons: its input was, a mask selected nothing, or it only holds a place.
void follow_made_up_integers(const Frame& frame, const Operands& out) {
  --thread.operators_left;
  for (const int64_t number : std::span(thread.made_up).first(thread.made_up_count)) {
    if (number == 1 || !has_argument(frame.in, number) || !has_size(out, number, true)) continue;
    const bool holds_place = frame.name.ends_with("empty") && out[0].sizes.size() == 1;
    if (number == 0 && (has_size(frame.in, 0, false) || frame.count || holds_place)) continue;
    tell(Caveat::kSizeByIntegerRead);
    thread.operators_left = 0;
    return;
  }
}

void note_convolution() {
  if (!job.has_convolved.exchange(true)) tell(Caveat::kConvolution);
}

void look_for_optimizer() {
  if (job.has_optimizer || !job.tell_recorder || !is_python_thread()) return;
  if (thread.operators++ % kOperatorsBetweenLooks != 0 || !has_optimizer()) return;
  job.has_optimizer = true;
  tell(Caveat::kOptimizer);
}

void note_optimizer_step() {
  job.has_optimizer = job.has_stepped = true;
  look_for_idle_weights();
  tell(Caveat::kOptimizerStep);
}

}  // namespace vramtrace::simulator::pytorch
