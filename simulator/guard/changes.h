// Makes a trial's changes to files in its own tree. A function that returns a Path gives what to
// hand to the kernel, which then succeeds or fails as it would have on the real file.
#pragma once

#include "simulator/guard/view.h"

namespace vramtrace::guard {

// For a call that fails if something is there already, such as mkdir.
Path for_creating(const Place& place);
// For one that needs it there, such as chmod.
Path for_changing(const Place& place);
// It may take the right to write out of `flags`: see kLargestCopy.
Path for_opening(int folder, const char* name, int& flags);

// As unlinkat and renameat2.
int remove_entry(int folder, const char* name, int flags);
int rename_entry(int from_folder, const char* from, int to_folder, const char* to, unsigned flags);

}  // namespace vramtrace::guard
