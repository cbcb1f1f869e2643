#include "simulator/pytorch/observer.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "simulator/machine/settings.h"
#include "simulator/pytorch/caveats.h"
#include "simulator/pytorch/python.h"
#include "simulator/pytorch/sizes.h"

namespace vramtrace::simulator::pytorch {
namespace {

// These two are PyTorch's, from ATen/record_function.h.
struct RecordFunction;
struct RecordFunctionCallback {
  enum Scope { kOperator = 0, kUser = 7, kScopes = 10 };

  std::unique_ptr<ObserverContext> (*start)(const RecordFunction&);
  void (*end)(const RecordFunction&, ObserverContext*);
  double probability = 1;
  std::array<bool, kScopes> scopes = {};
  bool needs_inputs = false;
  bool needs_outputs = false;
  bool needs_ids = false;
};

struct Torch {
  const char* (*name)(const RecordFunction*);
  size_t (*input_count)(const RecordFunction*);
  size_t (*output_count)(const RecordFunction*);
  // Where a RecordFunction keeps its arguments and its results. Both are 0 until they are found.
  std::atomic<size_t> inputs_at;
  std::atomic<size_t> outputs_at;
} torch;

thread_local Frame* innermost;

std::array<uintptr_t, 2> words_at(const RecordFunction& call, size_t offset) {
  std::array<uintptr_t, 2> words;
  std::memcpy(words.data(), reinterpret_cast<const char*>(&call) + offset, sizeof words);
  return words;
}

// The arguments are a pointer and a count, and the results a vector that follows them or a map of
// keywords. Their places depend on the release and on the size of a string.
void find_layout(const RecordFunction& call) {
  const size_t inputs = torch.input_count(&call);
  const size_t outputs = torch.output_count(&call);
  for (size_t at = 160; at <= 216 && inputs > 0 && outputs > 0; at += 8) {
    for (const size_t results_at : {at + 16, at + 72}) {
      const auto [first, last] = words_at(call, results_at);
      if (words_at(call, at)[1] != inputs || last - first != outputs * sizeof(IValue)) continue;
      torch.outputs_at = results_at;
      torch.inputs_at = at;
      return;
    }
  }
}

Operands inputs_of(const RecordFunction& call) {
  const auto [first, count] = words_at(call, torch.inputs_at);
  const auto* values = reinterpret_cast<const IValue*>(first);
  return {values, values + count};
}

Operands outputs_of(const RecordFunction& call) {
  const auto [first, last] = words_at(call, torch.outputs_at);
  return {reinterpret_cast<const IValue*>(first), reinterpret_cast<const IValue*>(last)};
}

// torch.equal launches its kernel and reads the result by itself.
void begin_comparison(Frame& frame) {
  const Operand& a = frame.in.at(0);
  const Operand& b = frame.in.at(1);
  frame.flag = std::max(a.certainty(), b.certainty()) == Certainty::kKnown
                   ? a.elements.value().numbers == b.elements.value().numbers
                   : flag_that_passes_check().value_or(true);
}

void prepare(Frame& frame, const RecordFunction& call) {
  if (frame.name.starts_with("cudnn_convolution")) note_convolution();
  if (frame.name == "_linalg_check_errors") frame.flag = false;
  const bool changes_first = frame.name.ends_with('_') && !frame.name.ends_with("__");
  if (changes_first) frame.name.remove_suffix(1);
  if (const auto rule = rules().find(frame.name); rule != rules().end()) frame.rule = &rule->second;
  const bool is_scalar_read = frame.name == "_local_scalar_dense";
  const bool is_after_read = !frame.outer && is_following_integers();
  if (!frame.rule && !is_scalar_read && !changes_first && !is_after_read) return;
  frame.in = inputs_of(call);
  const auto is_on_device = [](const Operand& operand) {
    const Operand& first = operand.items.empty() ? operand : operand.items.back();
    return first.kind == Operand::Kind::kDeviceTensor;
  };
  if ((!frame.rule && !is_scalar_read) || std::ranges::none_of(frame.in, is_on_device)) return;
  // These overwrite their first argument without looking at it.
  const bool skips_first = is_any_of(frame.name, {"copy", "fill", "random", "uniform"});
  for (Operand& operand : std::span(frame.in).subspan(skips_first ? 1 : 0)) {
    if (!frame.is_stale) operand.recall();
  }
  if (is_scalar_read) return begin_read(frame, frame.in.at(0));
  if (frame.name == "copy" && !is_on_device(frame.in[0])) return begin_read(frame, frame.in.at(1));
  if (frame.name == "equal") return begin_comparison(frame);
  const Sizing sizing = sizing_of(frame.name, frame.in);
  frame.count = sizing.count;
  if (sizing.caveat && is_python_thread()) tell(*sizing.caveat);
}

std::unique_ptr<ObserverContext> begin_operator(const RecordFunction& call) {
  constexpr std::string_view kOwn = "aten::";
  const std::string_view name = torch.name(&call);
  const bool is_own = name.starts_with(kOwn) && torch.inputs_at != 0;
  if (!is_own && !innermost) return nullptr;
  auto frame = std::make_unique<Frame>();
  if (Frame* outer = frame->outer = innermost) {
    frame->is_stale = outer->is_stale || outer->has_launched;
  } else {
    look_for_optimizer();
  }
  try {
    if (is_own) frame->name = name.substr(kOwn.size()), prepare(*frame, call);
  } catch (const std::exception&) {
    frame->rule = nullptr;
  }
  innermost = frame.get();
  return frame;
}

void forget_all(std::span<const Operand> operands) {
  for (const Operand& operand : operands) {
    operand.store(std::nullopt);
    forget_all(operand.items);
  }
}

Result result_of(const Frame& frame, const Rule& rule, const Operand& out) try {
  if (frame.is_stale || out.kind != Operand::Kind::kDeviceTensor || out.count() == 0) return {};
  Result result = rule(frame.in, out);
  const bool fits = result && (result->is_uniform() || result->numbers.size() == out.count());
  return fits ? result : std::nullopt;
} catch (const std::exception&) {
  return std::nullopt;
}

// The driver remembers less of a copy from the host than a rule can.
bool is_copy_by_driver(const Frame& frame) {
  return frame.name == "copy" && !frame.has_launched &&
         (frame.in.at(1).kind != Operand::Kind::kHostTensor ||
          frame.in[1].span <= kLargestMovedPayload);
}

void end_operator(const RecordFunction& call, ObserverContext* context) {
  if (!context) {
    if (torch.inputs_at == 0 && std::strncmp(torch.name(&call), "aten::", 6) == 0)
      find_layout(call);
    return;
  }
  const Frame& frame = *static_cast<Frame*>(context);
  if (innermost != &frame) return;  // A scope that ends late, or on another thread.
  innermost = frame.outer;
  const bool is_new = is_any_of(frame.name, {"empty", "empty_strided"});
  const bool is_after_read = !frame.outer && is_following_integers();
  if (frame.name.empty() || (!frame.has_launched && !is_new && !frame.rule && !is_after_read))
    return;
  const Operands out = outputs_of(call);
  if (is_after_read) follow_made_up_integers(frame, out);
  const bool has_rule = frame.rule && !out.empty() && !is_copy_by_driver(frame);
  const Result result = has_rule ? result_of(frame, *frame.rule, out[0]) : std::nullopt;
  if (frame.has_launched || is_new) forget_all(std::span(out).subspan(result ? 1 : 0));
  if (result) out[0].store(result);
  if (has_rule && out.size() == 2) {
    const auto second = rules().find(std::string(frame.name) + ".1");
    const Result other =
        second != rules().end() ? result_of(frame, second->second, out[1]) : Result();
    if (other) out[1].store(other);
  }
  // The operators on lists of tensors return nothing.
  if (frame.has_launched && out.empty()) {
    for (const Operand& operand : frame.in) forget_all(operand.items);
  }
}

std::unique_ptr<ObserverContext> begin_scope(const RecordFunction&) { return nullptr; }

void end_scope(const RecordFunction& call, ObserverContext*) {
  if (std::string_view(torch.name(&call)).starts_with("Optimizer.step#")) note_optimizer_step();
}

template <class Function>
bool find(Function& function, void* library, const char* symbol) {
  function = reinterpret_cast<Function>(dlsym(library, symbol));
  return function != nullptr;
}

}  // namespace

void observe() {
  static std::atomic_flag has_begun;
  if (has_begun.test() || switched_on("VRAMTRACE_SIM_NO_VALUES")) return;
  void* library = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  if (!library) return void(dlerror());
  if (has_begun.test_and_set()) return;
  find_recorder();
  uint64_t (*add)(RecordFunctionCallback) = nullptr;
  if (!find(torch.name, library, "_ZNK2at14RecordFunction4nameEv") ||
      !find(torch.input_count, library, "_ZNK2at14RecordFunction10num_inputsEv") ||
      !find(torch.output_count, library, "_ZNK2at14RecordFunction11num_outputsEv") ||
      !find(add, library, "_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE")) {
    return complain("this PyTorch", "is not understood, so no values are computed");
  }
  RecordFunctionCallback operators = {begin_operator, end_operator};
  operators.scopes[RecordFunctionCallback::kOperator] = true;
  operators.needs_inputs = operators.needs_outputs = true;
  add(operators);
  RecordFunctionCallback scopes = {begin_scope, end_scope};
  scopes.scopes[RecordFunctionCallback::kUser] = true;
  add(scopes);
}

bool answers_for_kernel() {
  if (!innermost || innermost->name.empty()) return false;
  return innermost->has_launched = true;
}

Reading reading(size_t bytes) {
  const Frame* frame = innermost;
  if (!frame || frame->name.empty()) return {};
  for (const Frame* asker = frame; asker; asker = asker->outer) {
    if (asker->flag && bytes == 1) return {.answer = *asker->flag};
    if (asker->count && (bytes == 4 || bytes == 8)) return {.answer = asker->count};
  }
  Reading reading = {.is_stale = frame->is_stale || frame->has_launched};
  if (!frame->in.empty() && is_any_of(frame->name, {"copy", "_local_scalar_dense"}))
    reading.is_of_flags = frame->in[0].is_flags();
  return reading;
}

}  // namespace vramtrace::simulator::pytorch
