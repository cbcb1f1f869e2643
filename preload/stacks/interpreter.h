// The Python interpreter in this process, if there is one.
#pragma once

#include <atomic>
#include <cstring>
#include <string>

#include "preload/base/modules.h"
#include "preload/stacks/python_layout.h"

namespace vramtrace::preload::python {

struct Interpreter {
  std::string version;
  bool supported = false;
  AddressRange code;
  int (*finalizing)() = nullptr;

  // The rest is for one that is supported.
  Layout layout = {};
  char* code_type = nullptr;
  const char* state = nullptr;  // _PyRuntime.
  int collecting = kAbsent;     // The offset of the collector's flag.
  const void* (*thread_state)() = nullptr;
  int (*line_of)(const void* code, int offset) = nullptr;
  std::atomic<bool> watched = false;  // See watch_code_objects.
};

inline constinit std::atomic<Interpreter*> found_interpreter = nullptr;

// Searches the loaded modules, unless an interpreter is known already.
void look_for_interpreter();
// After a module was unloaded. Returns whether that was the interpreter.
bool forget_unloaded_interpreter();

// Null when none was found.
inline Interpreter* interpreter() { return found_interpreter.load(std::memory_order_acquire); }

inline Interpreter* supported_interpreter() {
  Interpreter* found = interpreter();
  return found != nullptr && found->supported ? found : nullptr;
}

// Null unless the interpreter is supported.
inline const Layout* layout() {
  const Interpreter* python = supported_interpreter();
  return python != nullptr ? &python->layout : nullptr;
}

// From the moment the interpreter starts to shut down. Its frames are then out of bounds.
inline bool is_finalizing() {
  const Interpreter* python = interpreter();
  return python != nullptr && python->finalizing != nullptr && python->finalizing() != 0;
}

template <typename T = const void*>
T read_at(const void* object, int offset) {
  T value;
  std::memcpy(&value, static_cast<const char*>(object) + offset, sizeof value);
  return value;
}

inline const void* type_of(const void* object) { return read_at(object, kObjectType); }
inline const char* class_of(const void* object) {
  return read_at<const char*>(type_of(object), kTypeName);
}

std::string read_string(const Layout& layout, const void* string);

}  // namespace vramtrace::preload::python
