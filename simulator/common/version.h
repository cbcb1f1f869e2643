// How NVIDIA's maths libraries tell their version.
#pragma once

namespace vramtrace::simulator {

// Frameworks refuse a library older than the one that they were built with, so the stand-ins give a
// late minor version.
struct LibraryVersion {
  int major;
  int minor;

  // For a libraryPropertyType: the major version, the minor one, or the patch level.
  bool property(unsigned part, int* value) const {
    const int parts[] = {major, minor, 0};
    if (part > 2 || !value) return false;
    *value = parts[part];
    return true;
  }
  int number(int major_weight) const { return major * major_weight + minor * 100; }
};

}  // namespace vramtrace::simulator
