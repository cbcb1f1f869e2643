// Where each CPython version keeps what a stack walk needs: byte offsets in 64-bit builds with the
// GIL, taken from that version's headers.
#pragma once

#include <array>
#include <cstdint>

namespace vramtrace::preload::python {

inline constexpr int kAbsent = -1;

struct Layout {
  int minor;
  int thread_frame;   // In the thread state: the top frame, or else the C frame that points to it.
  int c_frame_frame;  // In that C frame.
  int frame_previous;
  int frame_code;
  int frame_instruction;
  int instruction_scale;  // Bytes a unit of an int index. 0: it is a pointer into the code object.
  int code_file;
  int code_name;
  int code_first_line;
  int ascii_data;  // In a compact string.
  int compact_data;
  int frame_locals;
  // The collector's flag: in _PyRuntime on 3.8, and then in the interpreter's state. From 3.13 it
  // is the sum of two offsets, which _PyRuntime publishes at these two places.
  int collecting;
  int collecting_base = kAbsent;
};

inline constexpr std::array<Layout, 7> kLayouts = {{
    {8, 24, kAbsent, 24, 32, 104, 1, 104, 112, 40, 48, 72, 360, 544},
    {9, 24, kAbsent, 24, 32, 104, 1, 104, 112, 40, 48, 72, 360, 816},
    {10, 24, kAbsent, 24, 32, 96, 2, 104, 112, 40, 48, 72, 352, 816},
    {11, 56, 8, 48, 32, 56, 0, 112, 120, 72, 48, 72, 72, 848},
    {12, 56, 0, 8, 0, 56, 0, 112, 120, 68, 40, 56, 72, 312},
    {13, 72, kAbsent, 8, 0, 56, 0, 112, 120, 68, 40, 56, 72, 576, 80},
    {14, 72, kAbsent, 8, 0, 56, 0, 112, 120, 68, 40, 56, 80, 656, 88},
}};

// The same in all of them.
inline constexpr int kThreadInterpreter = 16;
inline constexpr int kObjectType = 8;
inline constexpr int kTypeName = 24;
inline constexpr int kTypeBasicSize = 32;  // From 3.11, a code object's bytecode starts there.
inline constexpr int kTypeDealloc = 48;
inline constexpr int kStringLength = 16;
inline constexpr int kBytesData = 32;
inline constexpr int kLinesAfterName = 8;  // In a code object: co_linetable, or co_lnotab.
inline constexpr int kStringState = 32;
inline constexpr uint8_t kCompactAscii = 0x60;  // In that state.
inline constexpr uintptr_t kReferenceTags = 3;  // 3.14 keeps flags in a reference's low bits.

}  // namespace vramtrace::preload::python
