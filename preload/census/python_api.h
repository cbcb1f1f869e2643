// The parts of the interpreter that a census uses.
#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "preload/stacks/python_layout.h"

namespace vramtrace::preload::census {

// The address of a Python object, or of one of PyTorch's.
using Object = uintptr_t;

// Only for an object that Python's own structures refer to, while this thread has the GIL.
template <typename T = uintptr_t>
T field(Object object, intptr_t offset) {
  T value;
  std::memcpy(&value, reinterpret_cast<const void*>(object + offset), sizeof(T));
  return value;
}

inline Object type_of(Object object) { return field(object, python::kObjectType); }

// What python_layout.h lacks, likewise from each version's headers.
struct HeapLayout {
  int frame_globals;
  int code_variables;  // A tuple of names. Up to 3.10, those of free variables and of cells follow.
  int code_parameters;  // Their number.
  int function_code;
  int function_defaults;
  int function_closure;
  int type_shared_keys;
  int tuple_items = 24;
};

inline constexpr std::array<HeapLayout, python::kLayouts.size()> kHeapLayouts = {{
    {48, 72, 16, 16, 32, 48, python::kAbsent},
    {48, 72, 16, 16, 32, 48, python::kAbsent},
    {48, 72, 16, 48, 56, 72, python::kAbsent},
    {8, 96, 56, 48, 56, 72, 872},
    {24, 96, 52, 48, 56, 72, 880},
    {24, 96, 52, 48, 56, 72, 880},
    {24, 96, 52, 48, 56, 72, 880, 32},
}};

// The same in all of them.
inline constexpr int kSize = 16;         // Of a tuple, a list or a dict.
inline constexpr int kListItems = 24;    // A pointer to them.
inline constexpr int kLowestDigit = 24;  // Of an int. It has 30 bits.
inline constexpr int kModuleDict = 16;
inline constexpr int kThreadNext = 8;
inline constexpr int kTypeFlags = 168;
inline constexpr int kTypeTraverse = 184;
inline constexpr int kTypeWeakList = 208;
inline constexpr int kTypeMembers = 240;
inline constexpr int kTypeBase = 256;
inline constexpr int kTypeDict = 264;
inline constexpr int kTypeDictOffset = 288;
inline constexpr int kTypeIsCollected = 328;
inline constexpr int kTypeBases = 344;  // All of them, in order.
inline constexpr int kManagedDict = -24;
inline constexpr int kNextTracked = -16;  // The collector's links lie before the object.

enum TypeFlag : uint64_t {
  kHasInlineValues = 1U << 2,  // From 3.13.
  kHasManagedDict = 1U << 4,   // From 3.11.
  kIsHeapType = 1U << 9,
  kIsCollected = 1U << 14,
  kIsInteger = 1U << 24,
  kIsList = 1U << 25,
  kIsTuple = 1U << 26,
  kIsDict = 1U << 29,
  kIsType = 1U << 31,
};

inline bool has_flag(Object object, uint64_t flags) {
  return (field(type_of(object), kTypeFlags) & flags) != 0;
}

// A PyMemberDef.
struct Member {
  const char* name;
  int type;
  ssize_t offset;
  int flags;
  const char* description;
};

struct Python : python::Layout, HeapLayout {
  // A PyMethodDef.
  struct Method {
    const char* name;
    Object (*function)(Object, Object);
    int flags;
    const char* description;
  };

  // Null when the process has no Python, or one that is not supported.
  static const Python* find();

  bool has_gil() const { return own_thread() != 0 && running_thread() == own_thread(); }

  // Empty unless it is a plain ASCII str.
  std::string_view ascii(Object string) const;

  // These run no Python code and make no object.
  int (*next_item)(Object dict, ssize_t* position, Object* key, Object* value);
  Object (*modules)();
  uintptr_t (*first_thread)(uintptr_t interpreter);
  uintptr_t (*own_thread)();
  uintptr_t (*running_thread)();
  int (*add_pending_call)(int (*)(void*), void*);

  int (*take_gil)();
  void (*return_gil)(int);
  void* (*release_gil)();
  void (*retake_gil)(void*);

  // For the exit handler.
  Object (*import_module)(const char*);
  Object (*new_function)(const Method*, Object, Object);
  Object (*call_method)(Object, const char*, const char*, ...);
  Object (*build_value)(const char*, ...);
  void (*release)(Object);
  void (*clear_error)();

  Object code_type;
  Object string_type;
  Object function_type;
  Object cell_type;
  Object frame_type;
  Object module_type;
  Object false_object;
  Object true_object;
};

}  // namespace vramtrace::preload::census
