#include "preload/census/heap.h"

#include <algorithm>
#include <exception>
#include <span>

#include "preload/stacks/python_stack.h"
#include "proto/format.h"

namespace vramtrace::preload::census {

namespace {

using python::kReferenceTags;

constexpr intptr_t kWord = sizeof(uintptr_t);
constexpr intptr_t kHeaderBytes = 16;

bool is_tracked(Object object) {
  if (!has_flag(object, kIsCollected)) return false;
  const auto is_collected = field<int (*)(Object)>(type_of(object), kTypeIsCollected);
  return (is_collected == nullptr || is_collected(object) != 0) && field(object, kNextTracked) != 0;
}

// No exception may pass through the interpreter's frames.
struct Traversal {
  static int visit_child(Object child, void* argument) {
    auto& self = *static_cast<Traversal*>(argument);
    try {
      return child != 0 && is_tracked(child) && !self.visit(child) ? 1 : 0;
    } catch (const std::exception&) {
      self.error = std::current_exception();
      return 1;
    }
  }

  const Heap::Visit& visit;
  std::exception_ptr error;
};

}  // namespace

const Heap::Class& Heap::class_of(Object object) {
  const Object type = type_of(object);
  if (type == last_type_) return *last_class_;
  const auto [known, is_new] = classes_.try_emplace(type);
  Class& found = known->second;
  last_type_ = type;
  last_class_ = &found;
  if (!is_new) return found;
  found.is_container = has_flag(object, kIsList | kIsTuple | kIsDict);
  for (const Object base : items_of(field(type, kTypeBases))) {
    const std::string_view name = field<const char*>(base, python::kTypeName);
    if (found.sort == Census::Sort::kOther)
      found.sort = name == "traceback" ? Census::Sort::kTraceback : frameworks::sort_of_class(name);
    found.is_context |= found.sort == Census::Sort::kContext;
    found.is_torch |= torch.is_own_code(field<const void*>(base, kTypeTraverse));
    found.is_container |= name == "set" || name == "frozenset" || name == "collections.deque";
  }
  return found;
}

const char* Heap::class_name(Object object) {
  return python::class_of(reinterpret_cast<const void*>(object));
}

std::string Heap::text(Object string) const {
  if (string == 0 || type_of(string) != python.string_type) return {};
  return python::read_string(python, reinterpret_cast<const void*>(string));
}

std::span<const Object> Heap::items_of(Object tuple) const {
  if (tuple == 0) return {};
  return {reinterpret_cast<const Object*>(tuple + python.tuple_items), field<size_t>(tuple, kSize)};
}

Object Heap::item(Object dict, std::string_view key) const {
  ssize_t position = 0;
  for (Object name = 0, value = 0; dict != 0 && python.next_item(dict, &position, &name, &value);) {
    if (ascii(name) == key) return value;
  }
  return 0;
}

Object Heap::dict_of(Object object) {
  const bool is_managed = python.minor >= 11 && has_flag(object, kHasManagedDict);
  const auto offset = is_managed ? kManagedDict : field<intptr_t>(type_of(object), kTypeDictOffset);
  if (offset <= 0 && !is_managed) return 0;
  const Object dict = field(object, offset);
  return is_tracked_object(dict) && has_flag(dict, kIsDict) ? dict : 0;
}

Object Heap::attribute(Object object, std::string_view name) {
  Object found = item(has_flag(object, kIsType) ? field(object, kTypeDict) : dict_of(object), name);
  if (found != 0 || dict_of(object) != 0) return found;
  for_each_inline_attribute(object, [&](Object key, Object value) {
    if (ascii(key) == name) found = value;
  });
  return found;
}

bool Heap::is_tracked_object(uintptr_t address) {
  const uintptr_t type = memory.word(address + python::kObjectType);
  const uintptr_t next = memory.word(address + kNextTracked) & ~kReferenceTags;
  return (memory.word(memory.word(type + python::kObjectType) + kTypeFlags) & kIsType) != 0 &&
         (memory.word(type + kTypeFlags) & kIsCollected) != 0 && memory.word(address) != 0 &&
         (memory.word(next + kWord) & ~kReferenceTags) == address + kNextTracked;
}

bool Heap::for_each_child(Object object, const Visit& visit) {
  const Object type = type_of(object);
  if (class_of(object).is_torch) {
    const Object dict = dict_of(object);
    if (dict != 0 && !visit(dict)) return false;
    for (intptr_t at = kHeaderBytes; at < field<intptr_t>(type, python::kTypeBasicSize);
         at += kWord) {
      const Object child = field(object, at);
      const bool is_owned = at != field<intptr_t>(type, kTypeWeakList) && child != dict;
      if (is_owned && child != 0 && is_tracked_object(child) && !visit(child)) return false;
    }
    return true;
  }
  const auto traverse = field<int (*)(Object, int (*)(Object, void*), void*)>(type, kTypeTraverse);
  Traversal traversal{visit};
  const bool is_whole =
      traverse == nullptr || traverse(object, Traversal::visit_child, &traversal) == 0;
  if (traversal.error) std::rethrow_exception(traversal.error);
  return is_whole;
}

void Heap::for_each_native(Object object, const frameworks::TorchObjects::Visit& visit) {
  if (class_of(object).is_context) {
    return torch.for_each_saved(object + kHeaderBytes,
                                object + field(type_of(object), python::kTypeBasicSize), visit);
  }
  // Before PyTorch 2.10, a flag comes first.
  for (const intptr_t at : {kHeaderBytes, kHeaderBytes + kWord}) {
    const uintptr_t native = memory.word(object + at);
    if (torch.kind_of(native) != frameworks::TorchObjects::Kind::kNone) return visit(native);
  }
}

void Heap::for_each_item(Object dict, const VisitNamed& visit) const {
  ssize_t position = 0;
  for (Object key = 0, value = 0; python.next_item(dict, &position, &key, &value);)
    visit(key, value);
}

void Heap::for_each_inline_attribute(Object object, const VisitNamed& visit) {
  if (python.minor < 11 || !has_flag(object, kHasManagedDict) || !has_flag(object, kIsHeapType))
    return;
  const Object type = type_of(object);
  uintptr_t values = 0;
  if (python.minor == 11) {
    values = field(object, kManagedDict - kWord);
  } else if (python.minor == 12) {
    values = field(object, kManagedDict) % 2 == 1 ? field(object, kManagedDict) + 1 : 0;
  } else if (has_flag(object, kHasInlineValues)) {
    values = object + field(type, python::kTypeBasicSize) + kWord;
  }
  // The keys that the class's instances share: a header, a table of indexes, and then the entries.
  const uintptr_t keys = field(type, python.type_shared_keys);
  if (values == 0 || keys == 0) return;
  const uintptr_t entries = keys + 4 * kWord + (uintptr_t{1} << field<uint8_t>(keys, kWord + 1));
  for (intptr_t at = 0; at < field<intptr_t>(keys, 3 * kWord); ++at)
    visit(field(entries, 2 * at * kWord), memory.word(values + at * kWord));
}

void Heap::for_each_cell(Object function, const VisitNamed& visit) const {
  const std::span cells = items_of(field(function, python.function_closure));
  const std::span names = items_of(field(field(function, python.function_code),
                                         python.code_variables + (python.minor < 11 ? kWord : 0)));
  if (names.size() < cells.size()) return;
  for (size_t at = 0; at < cells.size(); ++at) visit(names.last(cells.size())[at], cells[at]);
}

void Heap::for_each_default(Object function, const VisitNamed& visit) const {
  const Object code = field(function, python.function_code);
  const std::span values = items_of(field(function, python.function_defaults));
  const std::span names = items_of(field(code, python.code_variables));
  const auto parameters = field<uint32_t>(code, python.code_parameters);
  if (parameters > names.size() || values.size() > parameters) return;
  for (size_t at = 0; at < values.size(); ++at) {
    if (is_tracked(values[at])) visit(names[parameters - values.size() + at], values[at]);
  }
}

// Other threads start and end without the GIL, so their states are read with care.
std::vector<Heap::Frame> Heap::running_frames() {
  constexpr size_t kMostThreads = 1 << 14;
  std::vector<Frame> frames;
  uintptr_t thread = python.first_thread(field(python.own_thread(), python::kThreadInterpreter));
  for (size_t threads = 0; thread != 0 && threads < kMostThreads; ++threads) {
    uintptr_t address = memory.word(thread + python.thread_frame);
    if (python.c_frame_frame != python::kAbsent)
      address = memory.word(address + python.c_frame_frame);
    for (size_t depth = 0; address != 0 && depth < format::kMaxStackDepth; ++depth) {
      if (const Frame frame = frame_at(address); frame.address != 0) frames.push_back(frame);
      address = memory.word(address + python.frame_previous);
    }
    thread = memory.word(thread + kThreadNext);
  }
  std::ranges::reverse(frames);
  return frames;
}

Heap::Frame Heap::frame_at(uintptr_t address) {
  const Object code = memory.word(address + python.frame_code) & ~kReferenceTags;
  if (memory.word(code + python::kObjectType) != python.code_type || memory.word(code) == 0)
    return {};
  // The interpreter's own frames have neither globals nor variables.
  const std::string_view file = ascii(field(code, python.code_file));
  if (file == "<shim>" || file == "__init__") return {};
  const Object globals = memory.word(address + python.frame_globals);
  return {address, code, is_tracked_object(globals) && has_flag(globals, kIsDict) ? globals : 0};
}

Heap::Frame Heap::frame_in(Object object) {
  constexpr int kFrameData = 24;
  if (type_of(object) == python.frame_type)
    return frame_at(python.minor < 11 ? object : field(object, kFrameData));
  const std::string_view name = class_name(object);
  if (python.minor < 11 ||
      (name != "generator" && name != "coroutine" && name != "async_generator"))
    return {};
  return frame_at(object + (python.minor == 11 ? 80 : 72));
}

void Heap::for_each_local(const Frame& frame, const VisitNamed& visit) {
  uintptr_t slot = frame.address + python.frame_locals;
  // Up to 3.10 the slots are those of plain variables, of cells, and of free variables.
  for (const intptr_t offset : {intptr_t{0}, 2 * kWord, kWord}) {
    for (const Object name : items_of(field(frame.code, python.code_variables + offset))) {
      const Object value = memory.word(slot) & ~kReferenceTags;
      if (is_tracked_object(value)) visit(name, value);
      slot += kWord;
    }
    if (python.minor >= 11) return;
  }
}

// They lie at the bottom of the frame's stack, which follows its variables. Where the stack ends is
// not known, so a word may be stale. Such a word seldom leads to a container with one reference.
void Heap::for_each_unfinished(const Frame& frame, const Visit& visit) {
  constexpr size_t kBottomWords = 6;
  size_t variables = items_of(field(frame.code, python.code_variables)).size();
  for (intptr_t at = kWord; python.minor < 11 && at <= 2 * kWord; at += kWord)
    variables += items_of(field(frame.code, python.code_variables + at)).size();
  for (size_t at = variables; at < variables + kBottomWords; ++at) {
    const Object value =
        memory.word(frame.address + python.frame_locals + at * kWord) & ~kReferenceTags;
    if (is_tracked_object(value) && has_flag(value, kIsList | kIsDict) &&
        field<uint32_t>(value, 0) == 1)
      visit(value);
  }
}

// The heads of the three generations lie shortly before the collector's flag. Their links tell
// which of two known distances it is.
void Heap::for_each_tracked(const Visit& visit) {
  constexpr uintptr_t kGenerationBytes = 24;
  const auto flag = reinterpret_cast<uintptr_t>(python::Thread().collector_flag());
  for (const uintptr_t first : {flag - 176, flag - 168}) {
    const std::array heads = {first, first + kGenerationBytes, first + 2 * kGenerationBytes};
    const auto is_list = [&](uintptr_t head) {
      return (memory.word((memory.word(head) & ~kReferenceTags) + kWord) & ~kReferenceTags) == head;
    };
    if (flag == 0 || !std::ranges::all_of(heads, is_list)) continue;
    for (const uintptr_t head : heads) {
      for (uintptr_t link = field(head, kWord) & ~kReferenceTags; link != head;
           link = field(link, kWord) & ~kReferenceTags) {
        if (!visit(link - kNextTracked)) return;
      }
    }
    return;
  }
}

}  // namespace vramtrace::preload::census
