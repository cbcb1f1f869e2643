// The files as a trial sees them: what it has written, over the real ones, less those that it has
// removed. The real ones never change.
//
// This runs after fork and in signal handlers, so it takes no lock and nothing from the heap. It
// makes system calls itself, since libc's functions are hooked.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <climits>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace vramtrace::guard {

// A path that is too long becomes empty, which names no file.
class Path {
 public:
  explicit Path(const char* first = "", const char* second = "") {
    text_[0] = '\0';
    append(first).append(second);
  }

  Path& append(const char* text, size_t length);
  Path& append(const char* text) { return append(text, std::strlen(text)); }
  void cut(size_t size) { text_[size_ = size] = '\0'; }
  void drop_last_name();
  size_t size() const { return size_; }
  const char* c_str() const { return is_too_long_ ? "" : text_; }

 private:
  char text_[PATH_MAX];
  size_t size_ = 0;
  bool is_too_long_ = false;
};

bool is_guarding();
// Where the trial's own version of an absolute path lies, and the mark that it has removed the
// real.
Path written(const Path& path);
Path removed(const Path& path);
// The inverse of written(), for what the kernel says of a descriptor. Any other path stays.
const char* as_seen(const char* path);

// The type and permissions, without following a link. 0 when nothing is there.
mode_t mode_of(const char* path);

struct Place {
  // An empty `name` is the folder's own descriptor.
  Place(int folder, const char* name, bool follows_link);

  mode_t mode() const { return written_mode != 0 ? written_mode : real_mode; }
  // A folder that is in both is the real one, with the other's entries added.
  bool is_written() const {
    return written_mode != 0 && !(S_ISDIR(written_mode) && S_ISDIR(real_mode));
  }
  // What to hand to the kernel for a call that changes nothing.
  Path for_reading() const;

  const char* given;
  Path path;                 // Absolute, with no links. The root is empty.
  bool is_guarded = true;    // Not a device, say.
  bool is_diverted = false;  // `given` does not lead the kernel to it.
  bool has_folder = true;
  mode_t written_mode = 0;
  mode_t real_mode = 0;  // 0 too if the trial has removed it.

 private:
  void walk(Path rest, bool follows_link);
  void look();

  // The lengths of the shortest prefixes of `path` at which each of these holds.
  size_t unwritten_from_ = SIZE_MAX;
  size_t unmarked_from_ = SIZE_MAX;
  size_t removed_from_ = SIZE_MAX;
};

}  // namespace vramtrace::guard
