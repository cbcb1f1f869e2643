#include "preload/stacks/python_stack.h"

#include "proto/format.h"

namespace vramtrace::preload::python {

namespace {

uint32_t read_line(const Interpreter& python, const void* code, uint64_t position) {
  const int scale = python.layout.instruction_scale;
  const int64_t offset = scale != 0
                             ? int64_t{static_cast<int32_t>(position)} * scale
                             : static_cast<int64_t>(position - reinterpret_cast<uintptr_t>(code)) -
                                   read_at<int64_t>(python.code_type, kTypeBasicSize);
  // From 3.11 a code object's size is its count of two-byte instructions.
  const bool inside = offset >= 0 && (scale != 0 || offset < 2 * read_at<int64_t>(code, 16));
  const int line = inside ? python.line_of(code, static_cast<int>(offset)) : 0;
  return line > 0 ? line : read_at<int>(code, python.layout.code_first_line);
}

}  // namespace

std::vector<Frame> read_frames() {
  std::vector<Frame> frames;
  for (LiveFrame frame = LiveFrame::innermost(); frame && frames.size() < format::kMaxStackDepth;
       frame = frame.caller()) {
    // The interpreter's own frames hold None, or a stub that it names as below.
    std::string file = frame.file();
    if (!frame.has_code() || file == "<shim>" || file == "__init__") continue;
    const Interpreter& python = frame.python();
    frames.push_back({std::move(file),
                      read_string(python.layout, read_at(frame.code(), python.layout.code_name)),
                      read_line(python, frame.code(), frame.position())});
  }
  return frames;
}

std::string LiveFrame::file() const {
  return has_code() ? read_string(python_->layout, read_at(code(), python_->layout.code_file)) : "";
}

}  // namespace vramtrace::preload::python
