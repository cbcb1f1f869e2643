// What to call the references on the paths that the walk found.
#pragma once

#include <string>
#include <unordered_map>

#include "preload/census/walk.h"

namespace vramtrace::preload::census {

struct Label {
  enum class Part : uint8_t {
    kStep,
    kHidden,      // No step of a path, such as an instance's class.
    kAttributes,  // Likewise, and its items are attributes.
  };

  Part part = Part::kStep;
  Census::Link link = Census::Link::kInside;
  std::string name;
  std::string scope;  // The module or the function of a variable.
  std::string file;
};

// By the address of each child that is on a path.
using Labels = std::unordered_map<uintptr_t, Label>;

// Fills in the labels. `part` is the parent's own.
void label_children(Heap& heap, const Visit& parent, Label::Part part, Labels& children);

// The file that defines an object's class, if that is not installed.
std::string file_of_class(Heap& heap, Object object);

}  // namespace vramtrace::preload::census
