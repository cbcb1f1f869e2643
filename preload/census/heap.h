// Python's objects, read in place while this thread has the GIL. Nothing here runs Python code,
// makes an object or changes a count.
//
// An object is entered only if the cycle collector tracks it, and then through the collector's own
// tp_traverse. That is safe whenever a collection would be. PyTorch's objects are not entered so.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "preload/base/safe_memory.h"
#include "preload/census/python_api.h"
#include "preload/frameworks/torch_objects.h"
#include "proto/census.h"

namespace vramtrace::preload::census {

class Heap {
 public:
  struct Class {
    Census::Sort sort = Census::Sort::kOther;
    bool is_torch = false;  // PyTorch's C++ code made it.
    bool is_context = false;
    bool is_container = false;
  };

  struct Frame {
    uintptr_t address = 0;
    Object code = 0;
    Object globals = 0;
  };

  // Each returns whether to go on.
  using Visit = std::function<bool(Object)>;
  using VisitNamed = std::function<void(Object name, Object value)>;

  explicit Heap(const Python& interpreter) : python(interpreter) {}

  const Class& class_of(Object object);
  static const char* class_name(Object object);
  std::string_view ascii(Object string) const { return python.ascii(string); }
  // Empty unless it is a plain str.
  std::string text(Object string) const;
  std::span<const Object> items_of(Object tuple) const;
  // The value of a key of a dict, or 0.
  Object item(Object dict, std::string_view key) const;
  // 0 when it has none, or keeps its attributes without one.
  Object dict_of(Object object);
  // From its own dict, and not its class's. 0 when it has none of that name.
  Object attribute(Object object, std::string_view name);

  // For any number at all.
  bool is_tracked_object(uintptr_t address);

  // Gives the tracked objects that it refers to. Returns false when `visit` stopped it.
  bool for_each_child(Object object, const Visit& visit);
  // Gives the C++ tensors, storages and nodes of one of PyTorch's objects.
  void for_each_native(Object object, const frameworks::TorchObjects::Visit& visit);
  void for_each_item(Object dict, const VisitNamed& visit) const;
  // Of an instance that has no dict, from Python 3.11.
  void for_each_inline_attribute(Object object, const VisitNamed& visit);
  void for_each_cell(Object function, const VisitNamed& visit) const;
  void for_each_default(Object function, const VisitNamed& visit) const;

  // Of every thread: the oldest thread first, and its outermost frame first.
  std::vector<Frame> running_frames();
  // Of a frame object, a generator or a coroutine. Its address is 0 for anything else.
  Frame frame_in(Object object);
  Frame frame_at(uintptr_t address);
  void for_each_local(const Frame& frame, const VisitNamed& visit);
  // Gives the lists and dicts that only the frame's running statement has.
  void for_each_unfinished(const Frame& frame, const Visit& visit);

  // Gives what the collector tracks, newest first, without frozen objects.
  void for_each_tracked(const Visit& visit);

  const Python& python;
  SafeMemory memory;
  frameworks::TorchObjects torch{memory};

 private:
  std::unordered_map<Object, Class> classes_;
  Object last_type_ = 0;
  const Class* last_class_ = nullptr;
};

}  // namespace vramtrace::preload::census
