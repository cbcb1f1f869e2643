#include "preload/stacks/python_stack.h"

#include <algorithm>
#include <array>
#include <atomic>

#include <cstring>
#include <memory>
#include <tuple>

#include "preload/stacks/code_prints.h"
#include "preload/stacks/notebook.h"
#include "preload/stacks/python_layout.h"
#include "proto/format.h"

namespace vramtrace::preload::python {

namespace {

using Dealloc = void (*)(void*);

struct Runtime : Interpreter {
  Layout layout = {};
  char* code_type = nullptr;
  const char* state = nullptr;  // _PyRuntime.
  int collecting = kAbsent;     // The offset of the collector's flag.
  const void* (*thread_state)() = nullptr;
  int (*finalizing)() = nullptr;
  int (*line_of)(const void* code, int offset) = nullptr;
  std::atomic<bool> watched = false;
};

constinit std::atomic<Runtime*> runtime = nullptr;

constinit CodePrints code_prints;
constinit std::atomic<Dealloc> real_code_dealloc = nullptr;

void on_code_dealloc(void* code) {
  code_prints.forget(reinterpret_cast<uintptr_t>(code));
  real_code_dealloc.load(std::memory_order_relaxed)(code);
}

template <typename T = const void*>
T field(const void* object, int offset) {
  T value;
  std::memcpy(&value, static_cast<const char*>(object) + offset, sizeof value);
  return value;
}

Runtime* supported_runtime() {
  Runtime* found = runtime.load(std::memory_order_acquire);
  return found != nullptr && found->supported ? found : nullptr;
}

int offset_of_collecting(const Layout& layout, const char* state) {
  constexpr uint64_t kPastAnyField = 1 << 16;
  if (state == nullptr) return kAbsent;
  if (layout.collecting_base == kAbsent) return layout.collecting;
  const uint64_t offset =
      field<uint64_t>(state, layout.collecting_base) + field<uint64_t>(state, layout.collecting);
  return offset < kPastAnyField ? static_cast<int>(offset) : kAbsent;
}

std::unique_ptr<Runtime> inspect(const Module& module) {
  const char* (*get_version)() = nullptr;
  module.load(get_version, "Py_GetVersion");
  if (get_version == nullptr) return nullptr;

  auto found = std::make_unique<Runtime>();
  const std::string_view banner = get_version();
  found->version = banner.substr(0, banner.find(' '));
  found->code = module.range();
  module.load(found->thread_state, "PyGILState_GetThisThreadState");
  module.load(found->line_of, "PyCode_Addr2Line");
  module.load(found->finalizing, "Py_IsFinalizing");
  if (found->finalizing == nullptr) module.load(found->finalizing, "_Py_IsFinalizing");
  // The first definition counts: an executable may hold a copy of a library's variable.
  for_each_module([&](const Module& any) {
    any.load(found->code_type, "PyCode_Type");
    return found->code_type != nullptr;
  });

  for_each_module([&](const Module& any) {
    any.load(found->state, "_PyRuntime");
    return found->state != nullptr;
  });

  const auto* layout = std::find_if(kLayouts.begin(), kLayouts.end(), [&](const Layout& known) {
    return found->version.starts_with("3." + std::to_string(known.minor) + ".");
  });
  // Alphas and betas move fields. Free-threaded and reference-tracing builds have a longer object
  // header, so their type objects have no name where ours is.
  found->supported =
      layout != kLayouts.end() && found->version.find_first_of("ab") == std::string::npos &&
      found->thread_state != nullptr && found->line_of != nullptr && found->finalizing != nullptr &&
      found->code_type != nullptr && field(found->code_type, kTypeName) != nullptr &&
      found->code.contains(field(found->code_type, kTypeName)) &&
      std::strcmp(field<const char*>(found->code_type, kTypeName), "code") == 0;
  if (!found->supported) return found;
  found->layout = *layout;
  found->collecting = offset_of_collecting(*layout, found->state);
  return found;
}

const void* thread_of(const Runtime& python) {
  return python.finalizing() == 0 ? python.thread_state() : nullptr;
}

const void* top_frame(const Runtime& python) {
  const void* thread = thread_of(python);
  if (thread == nullptr) return nullptr;
  const void* frame = field(thread, python.layout.thread_frame);
  const bool is_c_frame = python.layout.c_frame_frame != kAbsent && frame != nullptr;
  return is_c_frame ? field(frame, python.layout.c_frame_frame) : frame;
}

const void* reference_at(const void* object, int offset) {
  return reinterpret_cast<const void*>(field<uintptr_t>(object, offset) & ~kReferenceTags);
}

// Calls `visit` with each frame's code object and its position there, innermost first.
template <typename Visit>
bool walk(const Runtime& python, Visit visit) {
  const void* frame = top_frame(python);
  const Layout layout = python.layout;

  const uint64_t mask = layout.instruction_scale != 0 ? UINT32_MAX : UINT64_MAX;
  size_t depth = 0;
  for (; frame != nullptr && depth < format::kMaxStackDepth; ++depth) {
    visit(field<uintptr_t>(frame, layout.frame_code) & ~kReferenceTags,
          field<uint64_t>(frame, layout.frame_instruction) & mask);
    frame = field(frame, layout.frame_previous);
  }
  return depth != 0;
}

void append_utf8(std::string& text, uint32_t point) {
  const auto put = [&](uint32_t byte) { text += static_cast<char>(byte); };
  // Python stands these in for a path's bytes that are not UTF-8.
  const bool escaped_byte = point >= 0xDC80 && point <= 0xDCFF;
  if (point < 0x80 || escaped_byte) return put(point & 0xFF);
  const int following = point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
  put(0xFF80 >> following | point >> 6 * following);
  for (int shift = 6 * (following - 1); shift >= 0; shift -= 6) put(0x80 | (point >> shift & 0x3F));
}

uint32_t read_line(const Runtime& python, const void* code, uint64_t position) {
  const int scale = python.layout.instruction_scale;
  const int64_t offset = scale != 0
                             ? int64_t{static_cast<int32_t>(position)} * scale
                             : static_cast<int64_t>(position - reinterpret_cast<uintptr_t>(code)) -
                                   field<int64_t>(python.code_type, kTypeBasicSize);
  // From 3.11 a code object's size is its count of two-byte instructions.
  const bool inside = offset >= 0 && (scale != 0 || offset < 2 * field<int64_t>(code, 16));
  const int line = inside ? python.line_of(code, static_cast<int>(offset)) : 0;
  return line > 0 ? line : field<int>(code, python.layout.code_first_line);
}

// Its file, its name, and all that read_line goes by.
[[gnu::noinline]] uint64_t take_print(const Runtime& python, uintptr_t address) {
  static constinit std::atomic<uint64_t> serial = 0;
  const auto* code = reinterpret_cast<const void*>(address);
  if (!python.watched || code == nullptr || field(code, kObjectType) != python.code_type) return 0;
  const Layout& layout = python.layout;
  const std::hash<std::string_view> hash_of;
  const std::string file = read_string(layout, field(code, layout.code_file));
  Hash hash;
  hash.add(hash_of(file), hash_of(read_string(layout, field(code, layout.code_name))));
  const auto* lines = field<const char*>(code, layout.code_name + kLinesAfterName);
  // A cell that runs again has a new number, which only a new stack asks for.
  const bool is_plain = lines != nullptr && std::strcmp(class_of(lines), "bytes") == 0 &&
                        !notebook::may_be_cell(file);
  hash.add(is_plain ? hash_of({lines + kBytesData, field<size_t>(lines, kStringLength)}) : ++serial,
           field<int>(code, layout.code_first_line));
  code_prints.add(address, hash.value());
  return hash.value();
}

}  // namespace

std::string read_string(const Layout& layout, const void* string) {
  const auto state = field<uint8_t>(string, kStringState);
  const int width = state >> 2 & 7;
  const bool compact = (state & 0x20) != 0;
  const bool ascii = (state & 0x40) != 0;
  const auto length = std::min(field<size_t>(string, kStringLength), format::kMaxStringBytes);
  // An instance of a subclass of str has a pointer where a compact string has its characters.
  const auto* data =
      compact ? static_cast<const char*>(string) + (ascii ? layout.ascii_data : layout.compact_data)
              : field<const char*>(string, layout.compact_data);
  if (data == nullptr || (width != 1 && width != 2 && width != 4)) return "?";
  if (ascii) return {data, length};
  std::string text;
  for (size_t at = 0; at < length; ++at) {
    uint32_t point = 0;
    std::memcpy(&point, data + at * width, width);
    append_utf8(text, point);
  }
  return text;
}

void look_for_interpreter() {
  if (runtime.load() != nullptr) return;
  std::unique_ptr<Runtime> found;
  for_each_module([&](const Module& module) { return (found = inspect(module)) != nullptr; });
  Runtime* none = nullptr;
  if (found && runtime.compare_exchange_strong(none, found.get())) std::ignore = found.release();
}

void recheck_interpreter() {
  const Runtime* known = runtime.load();
  if (known == nullptr) return;
  if (!for_each_module(
          [&](const Module& module) { return module.range().begin == known->code.begin; })) {
    runtime = nullptr;
    code_prints.clear();
  }
}

const Interpreter* interpreter() { return runtime.load(std::memory_order_acquire); }

const Layout* layout() {
  const Runtime* python = supported_runtime();
  return python != nullptr ? &python->layout : nullptr;
}

bool is_finalizing() {
  const Runtime* python = runtime.load(std::memory_order_acquire);
  return python != nullptr && python->finalizing != nullptr && python->finalizing() != 0;
}

bool hash_frames(Hash& hash) {
  const Runtime* python = supported_runtime();
  if (python == nullptr) return false;
  Hash frames;  // A local stays in a register.
  const uintptr_t is_pointer = python->layout.instruction_scale == 0 ? UINTPTR_MAX : 0;
  const bool any = walk(*python, [&](uintptr_t code, uint64_t position) {
    const std::optional<uint64_t> known = code_prints.find(code);
    frames.add(known ? *known : take_print(*python, code), position - (code & is_pointer));
  });
  hash.add(frames.value(), 0);
  return any;
}

std::vector<Frame> read_frames() {
  std::vector<Frame> frames;
  const Runtime* python = supported_runtime();
  if (python == nullptr) return frames;
  walk(*python, [&](uintptr_t address, uint64_t position) {
    // The interpreter's own frames hold None, or a stub that it names as below.
    const auto* code = reinterpret_cast<const void*>(address);
    if (code == nullptr || field(code, kObjectType) != python->code_type) return;
    std::string file = read_string(python->layout, field(code, python->layout.code_file));
    if (file == "<shim>" || file == "__init__") return;
    frames.push_back({std::move(file),
                      read_string(python->layout, field(code, python->layout.code_name)),
                      read_line(*python, code, position)});
  });
  return frames;
}

LiveFrame LiveFrame::innermost() {
  const Runtime* python = supported_runtime();
  return {python, python != nullptr ? top_frame(*python) : nullptr};
}

LiveFrame LiveFrame::innermost_of(const void* code) {
  LiveFrame frame = innermost();
  while (frame && frame.code() != code) frame = frame.caller();
  return frame;
}

const void* LiveFrame::code() const {
  return reference_at(frame_, static_cast<const Runtime*>(python_)->layout.frame_code);
}

std::string LiveFrame::file() const {
  const Layout& layout = static_cast<const Runtime*>(python_)->layout;
  return function().empty() ? "" : read_string(layout, field(code(), layout.code_file));
}

LiveFrame LiveFrame::caller() const {
  return {python_, field(frame_, static_cast<const Runtime*>(python_)->layout.frame_previous)};
}

std::string_view LiveFrame::function() const {
  const auto& python = *static_cast<const Runtime*>(python_);
  const void* code = reference_at(frame_, python.layout.frame_code);
  if (code == nullptr || field(code, kObjectType) != python.code_type) return {};
  const auto* name = field<const char*>(code, python.layout.code_name);
  if ((field<uint8_t>(name, kStringState) & kCompactAscii) != kCompactAscii) return {};
  const std::string_view whole(name + python.layout.ascii_data, field<size_t>(name, kStringLength));
  return whole.substr(whole.rfind('.') + 1);
}

const void* LiveFrame::first_argument() const {
  return reference_at(frame_, static_cast<const Runtime*>(python_)->layout.frame_locals);
}

const void* type_of(const void* object) { return field(object, kObjectType); }

const char* class_of(const void* object) { return field<const char*>(type_of(object), kTypeName); }

const char* collector_flag() {
  const Runtime* python = supported_runtime();
  if (python == nullptr || python->collecting == kAbsent) return nullptr;
  const void* thread = thread_of(*python);
  if (thread == nullptr) return nullptr;
  return (python->layout.minor == 8 ? python->state
                                    : field<const char*>(thread, kThreadInterpreter)) +
         python->collecting;
}

bool is_collecting() {
  const char* flag = collector_flag();
  return flag != nullptr && field<int>(flag, 0) == 1;
}

void watch_code_objects() {
  Runtime* python = supported_runtime();
  if (python == nullptr || python->watched) return;
  const std::atomic_ref slot(*reinterpret_cast<Dealloc*>(python->code_type + kTypeDealloc));
  Dealloc current = slot.load();
  if (current == on_code_dealloc) return;  // Another thread is here too.
  real_code_dealloc = current;
  if (slot.compare_exchange_strong(current, on_code_dealloc)) python->watched = true;
}

bool hashes_are_reliable() {
  const Runtime* python = supported_runtime();
  return python == nullptr || python->watched;
}

}  // namespace vramtrace::preload::python
