#include "simulator/guard/changes.h"

#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "proto/trial.h"
#include "simulator/guard/listing.h"

namespace vramtrace::guard {
namespace {

// numpy.memmap opens a data set for writing unless it is told not to. A file this large is opened
// for reading instead, and mapped privately.
constexpr off_t kLargestCopy = off_t{256} << 20;

int failure(int error) {
  errno = error;
  return -1;
}

void make_folders(const Path& path) {
  if (path.size() == 0 || syscall(SYS_mkdirat, AT_FDCWD, path.c_str(), 0700) == 0) return;
  if (errno != ENOENT) return;
  Path outer = path;
  outer.drop_last_name();
  make_folders(outer);
  syscall(SYS_mkdirat, AT_FDCWD, path.c_str(), 0700);
}

// The place in the trial's tree, with the folders above it.
Path prepared(const Place& place) {
  Path folder = written(place.path);
  folder.drop_last_name();
  make_folders(folder);
  return written(place.path);
}

long rename_in_kernel(int from_folder, const char* from, int to_folder, const char* to,
                      unsigned flags) {
  return syscall(SYS_renameat2, from_folder, from, to_folder, to, flags, trial::kRenamePermit);
}

// The copy gets its name only when it is whole, since other ranks may be making it too.
bool copy_file(const char* from, const Path& to, const struct stat& status) {
  Path partial(to.c_str(), ".copy-");
  for (long id = syscall(SYS_gettid); id != 0; id /= 10) partial.append(&"0123456789"[id % 10], 1);
  const auto in = static_cast<int>(syscall(SYS_openat, AT_FDCWD, from, O_RDONLY | O_CLOEXEC));
  const auto out = static_cast<int>(syscall(SYS_openat, AT_FDCWD, partial.c_str(),
                                            O_WRONLY | O_CREAT | O_CLOEXEC, status.st_mode));
  ssize_t sent = in < 0 || out < 0 ? -1 : 1;
  while (sent > 0) sent = sendfile(out, in, nullptr, 1 << 30);
  const timespec times[] = {status.st_atim, status.st_mtim};
  syscall(SYS_utimensat, out, nullptr, times, 0);
  close(in);
  close(out);
  if (sent == 0) syscall(SYS_linkat, AT_FDCWD, partial.c_str(), AT_FDCWD, to.c_str(), 0);
  syscall(SYS_unlinkat, AT_FDCWD, partial.c_str(), 0);
  return mode_of(to.c_str()) != 0;
}

struct stat real_status(const Place& place) {
  struct stat status = {};
  syscall(SYS_newfstatat, AT_FDCWD, place.path.c_str(), &status, AT_SYMLINK_NOFOLLOW);
  return status;
}

// A folder is copied without what is in it.
bool copy_entry(const Place& place) {
  if (place.written_mode != 0) return true;
  const Path copy = prepared(place);
  if (S_ISREG(place.real_mode)) return copy_file(place.path.c_str(), copy, real_status(place));
  if (S_ISDIR(place.real_mode)) make_folders(copy);
  if (S_ISLNK(place.real_mode)) {
    char target[PATH_MAX] = {};
    syscall(SYS_readlinkat, AT_FDCWD, place.path.c_str(), target, sizeof target - 1);
    syscall(SYS_symlinkat, target, AT_FDCWD, copy.c_str());
  }
  return mode_of(copy.c_str()) != 0;
}

bool copy_tree(const Place& place) {
  if (!copy_entry(place)) return false;
  if (!S_ISDIR(place.real_mode)) return true;
  Entries entries(place);
  while (const dirent64* entry = entries.next()) {
    if (is_dot(entry->d_name)) continue;
    if (!copy_tree({AT_FDCWD, Path(place.path).append("/").append(entry->d_name).c_str(), false}))
      return false;
  }
  return true;
}

bool is_empty_folder(const Place& place) {
  Entries entries(place);
  while (const dirent64* entry = entries.next()) {
    if (!is_dot(entry->d_name)) return false;
  }
  return true;
}

// A mark is a folder with the sticky bit. It hides the real entry and all below it.
void hide_real(const Place& place) {
  if (place.real_mode == 0) return;
  make_folders(removed(place.path));
  syscall(SYS_fchmodat, AT_FDCWD, removed(place.path).c_str(), 0700 | S_ISVTX);
}

}  // namespace

Path for_creating(const Place& place) {
  const bool is_new = place.is_guarded && place.has_folder && place.mode() == 0;
  if (is_new) return prepared(place);
  return place.is_guarded && place.mode() == 0 ? written(place.path) : place.for_reading();
}

Path for_changing(const Place& place) {
  if (!place.is_guarded) return place.for_reading();
  if (place.mode() != 0) copy_entry(place);
  return written(place.path);
}

Path for_opening(int folder, const char* name, int& flags) {
  const bool is_exclusive = (flags & O_CREAT) && (flags & O_EXCL);
  const Place place(folder, name, !(flags & O_NOFOLLOW) && !is_exclusive);
  const bool writes = (flags & O_ACCMODE) != O_RDONLY || (flags & O_TRUNC);
  if ((flags & O_TMPFILE) == O_TMPFILE) return for_changing(place);
  if (place.mode() == 0 && (flags & O_CREAT)) return for_creating(place);
  if (!place.is_guarded || !writes || is_exclusive || place.written_mode != 0 ||
      !S_ISREG(place.real_mode)) {
    return place.for_reading();
  }
  if (flags & O_TRUNC) {
    const Path copy = prepared(place);
    syscall(SYS_mknodat, AT_FDCWD, copy.c_str(), place.real_mode, 0);
    return copy;
  }
  if ((flags & O_ACCMODE) == O_RDWR && !(flags & O_APPEND) &&
      real_status(place).st_size > kLargestCopy) {
    flags &= ~O_ACCMODE;
    return place.for_reading();
  }
  return for_changing(place);
}

int remove_entry(int folder, const char* name, int flags) {
  const Place place(folder, name, false);
  if (!place.is_guarded)
    return static_cast<int>(syscall(SYS_unlinkat, folder, place.for_reading().c_str(), flags));
  const bool is_folder = S_ISDIR(place.mode());
  if (place.mode() == 0 || *name == '\0') return failure(ENOENT);
  if (is_folder != ((flags & AT_REMOVEDIR) != 0)) return failure(is_folder ? EISDIR : ENOTDIR);
  if (is_folder && !is_empty_folder(place)) return failure(ENOTEMPTY);
  hide_real(place);
  if (place.written_mode == 0) return 0;
  return static_cast<int>(syscall(SYS_unlinkat, AT_FDCWD, written(place.path).c_str(), flags));
}

int rename_entry(int from_folder, const char* from, int to_folder, const char* to, unsigned flags) {
  const Place source(from_folder, from, false);
  const Place target(to_folder, to, false);
  if (source.is_guarded && source.mode() == 0) return failure(ENOENT);
  if (target.is_guarded && !target.has_folder) return failure(ENOENT);
  if ((flags & ~RENAME_NOREPLACE) && (source.is_guarded || target.is_guarded))
    return failure(EINVAL);
  if (target.is_guarded && target.mode() != 0) {
    if (flags & RENAME_NOREPLACE) return failure(EEXIST);
    if (source.is_guarded && S_ISDIR(source.mode()) != S_ISDIR(target.mode()))
      return failure(S_ISDIR(target.mode()) ? EISDIR : ENOTDIR);
    if (S_ISDIR(target.mode()) && !is_empty_folder(target)) return failure(ENOTEMPTY);
  }
  if (source.is_guarded && !copy_tree(source)) return failure(EIO);
  const Path old_name = source.is_guarded ? written(source.path) : source.for_reading();
  const Path new_name = target.is_guarded ? prepared(target) : target.for_reading();
  if (rename_in_kernel(from_folder, old_name.c_str(), to_folder, new_name.c_str(), flags) != 0)
    return -1;
  if (source.is_guarded) hide_real(source);
  if (target.is_guarded) hide_real(target);
  return 0;
}

}  // namespace vramtrace::guard
