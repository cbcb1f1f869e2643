// The calling thread's Python frames, read without the GIL. A thread's own chain of frames cannot
// change while it is inside a hook, and those frames keep their code objects alive.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "preload/base/modules.h"
#include "preload/stacks/hash.h"
#include "preload/stacks/python_layout.h"

namespace vramtrace::preload::python {

struct Frame {
  std::string file;
  std::string function;
  uint32_t line = 0;
};

struct Interpreter {
  std::string version;
  bool supported = false;
  AddressRange code;
};

// Searches the loaded modules, unless an interpreter is known already.
void look_for_interpreter();
// After a module was unloaded.
void recheck_interpreter();
// Null when none was found.
const Interpreter* interpreter();

// Null unless the interpreter is supported.
const Layout* layout();

// From the moment the interpreter starts to shut down. Its frames are then out of bounds.
bool is_finalizing();

// Adds the thread's frames to `hash`, and returns whether it has any. Equal hashes mean equal
// stacks only while hashes_are_reliable().
bool hash_frames(Hash& hash);
// Innermost first.
std::vector<Frame> read_frames();

// One of the calling thread's frames, read in place.
class LiveFrame {
 public:
  LiveFrame() = default;
  static LiveFrame innermost();
  // The nearest that runs this code object.
  static LiveFrame innermost_of(const void* code);
  explicit operator bool() const { return frame_ != nullptr; }
  LiveFrame caller() const;

  // Only to compare.
  const void* code() const;
  // Without its class. Empty unless it is ASCII.
  std::string_view function() const;
  std::string file() const;
  // For a method, `self`. If the function has no argument, or a closure shares it, this is whatever
  // the frame's first slot holds, and must not be followed.
  const void* first_argument() const;

 private:
  LiveFrame(const Interpreter* python, const void* frame) : python_(python), frame_(frame) {}

  const Interpreter* python_ = nullptr;
  const void* frame_ = nullptr;
};

const void* type_of(const void* object);
const char* class_of(const void* object);
std::string read_string(const Layout& layout, const void* string);

// Whether the cycle collector of the calling thread's interpreter is running.
bool is_collecting();
// Where it keeps that, or null.
const char* collector_flag();

// A new code object may take a freed one's address. This has the interpreter report such frees.
void watch_code_objects();
bool hashes_are_reliable();

}  // namespace vramtrace::preload::python
