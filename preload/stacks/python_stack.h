// The calling thread's Python frames, read without the GIL. A thread's own chain of frames cannot
// change while it is inside a hook, and those frames keep their code objects alive.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "preload/stacks/interpreter.h"

namespace vramtrace::preload::python {

struct Frame {
  std::string file;
  std::string function;
  uint32_t line = 0;
};

// Innermost first.
std::vector<Frame> read_frames();

// One of the calling thread's frames, read in place.
class LiveFrame {
 public:
  LiveFrame() = default;
  LiveFrame(const Interpreter* python, const void* frame) : python_(python), frame_(frame) {}
  static LiveFrame innermost();
  explicit operator bool() const { return frame_ != nullptr; }
  const Interpreter& python() const { return *python_; }
  LiveFrame caller() const { return {python_, read_at(frame_, python_->layout.frame_previous)}; }
  // This or the nearest caller that runs the code object.
  LiveFrame nearest_of(const void* wanted) const {
    LiveFrame frame = *this;
    while (frame && frame.code() != wanted) frame = frame.caller();
    return frame;
  }

  // A frame of the interpreter's own has something else here.
  const void* code() const { return reference_at(python_->layout.frame_code); }
  bool has_code() const { return code() != nullptr && type_of(code()) == python_->code_type; }
  // Of the instruction: its address from Python 3.11, and its index before.
  uint64_t position() const {
    const Layout& layout = python_->layout;
    return layout.instruction_scale != 0 ? read_at<uint32_t>(frame_, layout.frame_instruction)
                                         : read_at<uint64_t>(frame_, layout.frame_instruction);
  }
  // With its class from Python 3.11. Empty unless it is ASCII.
  std::string_view name() const {
    if (!has_code()) return {};
    const auto* text = read_at<const char*>(code(), python_->layout.code_name);
    if ((read_at<uint8_t>(text, kStringState) & kCompactAscii) != kCompactAscii) return {};
    return {text + python_->layout.ascii_data, read_at<size_t>(text, kStringLength)};
  }
  // `function` has no class.
  bool runs(std::string_view function) const {
    const std::string_view whole = name();
    return whole.ends_with(function) &&
           (whole.size() == function.size() || whole[whole.size() - function.size() - 1] == '.');
  }
  std::string file() const;
  // For a method, `self`. If the function has no argument, or a closure shares it, this is whatever
  // the frame's first slot holds, and must not be followed.
  const void* first_argument() const { return reference_at(python_->layout.frame_locals); }

 private:
  const void* reference_at(int offset) const {
    return reinterpret_cast<const void*>(read_at<uintptr_t>(frame_, offset) & ~kReferenceTags);
  }

  const Interpreter* python_ = nullptr;
  const void* frame_ = nullptr;
};

// The calling thread. Finding it takes two calls into the interpreter, so a hook does that once.
class Thread {
 public:
  Thread() : python_(supported_interpreter()) {
    if (python_ != nullptr && python_->finalizing() == 0) state_ = python_->thread_state();
  }

  // False on a thread that is not Python's, and once the interpreter is shutting down.
  explicit operator bool() const { return state_ != nullptr; }

  LiveFrame innermost() const {
    if (state_ == nullptr) return {};
    const Layout& layout = python_->layout;
    const void* frame = read_at(state_, layout.thread_frame);
    const bool is_c_frame = layout.c_frame_frame != kAbsent && frame != nullptr;
    return {python_, is_c_frame ? read_at(frame, layout.c_frame_frame) : frame};
  }

  // Where its interpreter keeps whether the cycle collector is running, or null.
  const char* collector_flag() const {
    if (state_ == nullptr || python_->collecting == kAbsent) return nullptr;
    return (python_->layout.minor == 8 ? python_->state
                                       : read_at<const char*>(state_, kThreadInterpreter)) +
           python_->collecting;
  }
  bool is_collecting() const {
    const char* flag = collector_flag();
    return flag != nullptr && read_at<int>(flag, 0) == 1;
  }

 private:
  const Interpreter* python_;
  const void* state_ = nullptr;
};

inline LiveFrame LiveFrame::innermost() { return Thread().innermost(); }

}  // namespace vramtrace::preload::python
