// The calling thread's stack, as an id.
#pragma once

#include "preload/stacks/stack_table.h"

namespace vramtrace::preload {

// When to add native frames to the Python ones.
enum class NativeFrames {
  kAlways,
  kWithoutPythonLine,  // When the thread has no Python frames, its own or borrowed.
  kWithoutPython,      // When the process has no Python that can be read.
};

// A stack that has been seen before costs one walk and one look-up, with no lock.
Captured capture_stack(NativeFrames when, python::LiveFrame frame = python::LiveFrame::innermost());

}  // namespace vramtrace::preload
