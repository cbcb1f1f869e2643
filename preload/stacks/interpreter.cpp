#include "preload/stacks/interpreter.h"

#include <algorithm>
#include <memory>
#include <tuple>

#include "proto/format.h"

namespace vramtrace::preload::python {

namespace {

int offset_of_collecting(const Layout& layout, const char* state) {
  constexpr uint64_t kPastAnyField = 1 << 16;
  if (state == nullptr) return kAbsent;
  if (layout.collecting_base == kAbsent) return layout.collecting;
  const uint64_t offset = read_at<uint64_t>(state, layout.collecting_base) +
                          read_at<uint64_t>(state, layout.collecting);
  return offset < kPastAnyField ? static_cast<int>(offset) : kAbsent;
}

std::unique_ptr<Interpreter> inspect(const Module& module) {
  const char* (*get_version)() = nullptr;
  module.load(get_version, "Py_GetVersion");
  if (get_version == nullptr) return nullptr;

  auto found = std::make_unique<Interpreter>();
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
      found->code_type != nullptr && read_at(found->code_type, kTypeName) != nullptr &&
      found->code.contains(read_at(found->code_type, kTypeName)) &&
      std::strcmp(read_at<const char*>(found->code_type, kTypeName), "code") == 0;
  if (!found->supported) return found;
  found->layout = *layout;
  found->collecting = offset_of_collecting(*layout, found->state);
  return found;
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

}  // namespace

std::string read_string(const Layout& layout, const void* string) {
  const auto state = read_at<uint8_t>(string, kStringState);
  const int width = state >> 2 & 7;
  const bool compact = (state & 0x20) != 0;
  const bool ascii = (state & 0x40) != 0;
  const auto length = std::min(read_at<size_t>(string, kStringLength), format::kMaxStringBytes);
  // An instance of a subclass of str has a pointer where a compact string has its characters.
  const auto* data =
      compact ? static_cast<const char*>(string) + (ascii ? layout.ascii_data : layout.compact_data)
              : read_at<const char*>(string, layout.compact_data);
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
  if (interpreter() != nullptr) return;
  std::unique_ptr<Interpreter> found;
  for_each_module([&](const Module& module) { return (found = inspect(module)) != nullptr; });
  Interpreter* none = nullptr;
  if (found && found_interpreter.compare_exchange_strong(none, found.get()))
    std::ignore = found.release();
}

bool forget_unloaded_interpreter() {
  const Interpreter* known = interpreter();
  if (known == nullptr || for_each_module([&](const Module& module) {
        return module.range().begin == known->code.begin;
      }))
    return false;
  found_interpreter = nullptr;
  return true;
}

}  // namespace vramtrace::preload::python
