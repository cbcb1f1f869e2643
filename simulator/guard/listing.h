// The entries of a folder as a trial sees them.
#pragma once

#include <dirent.h>

#include <cstring>

#include "simulator/guard/view.h"

namespace vramtrace::guard {

inline bool is_dot(const char* name) {
  return std::strcmp(name, ".") == 0 || std::strcmp(name, "..") == 0;
}

// First the trial's own, and then the real ones that it has neither replaced nor removed.
class Entries {
 public:
  explicit Entries(const Place& folder);
  ~Entries();
  Entries(const Entries&) = delete;
  Entries& operator=(const Entries&) = delete;

  // Null at the end.
  dirent64* next();

 private:
  bool is_hidden(const char* name) const;

  Path path_;
  int files_[2];
  int current_ = 0;
  long size_ = 0;
  long at_ = 0;
  alignas(dirent64) char buffer_[2048];
};

// From here until end_listing, `stream` is read through next_entry, if the trial has changed that
// folder. These three take from the heap, as libc's do.
void begin_listing(DIR* stream);
void end_listing(DIR* stream);
// Null for a stream that libc can read as it is.
Entries* listing_of(DIR* stream);

}  // namespace vramtrace::guard
