#include "simulator/guard/view.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>

#include "proto/trial.h"

namespace vramtrace::guard {
namespace {

constexpr int kMostLinks = 40;

// Copies, since a job may overwrite its environment to change its title.
struct Settings {
  char written[PATH_MAX];
  char removed[PATH_MAX];
  char unguarded[4 * PATH_MAX];
};

const Settings& settings() {
  static Settings all;
  if (all.written[0] != '\0') return all;
  const char* folder = std::getenv(trial::kGuardFolder);
  const char* unguarded = std::getenv(trial::kUnguarded);
  if (!folder || !unguarded) return all;
  std::snprintf(all.unguarded, sizeof all.unguarded, "%s", unguarded);
  std::snprintf(all.removed, PATH_MAX, "%s%s", folder, trial::kRemovedFiles);
  std::snprintf(all.written, PATH_MAX, "%s%s", folder, trial::kWrittenFiles);
  return all;
}

bool is_under(const char* path, const char* folder, size_t length) {
  return length > 0 && std::strncmp(path, folder, length) == 0 &&
         (path[length] == '/' || path[length] == '\0');
}

bool is_unguarded(const char* path) {
  if (is_under(path, "/proc", 5) || is_under(path, "/sys", 4)) return true;
  if (std::strncmp(path, "/dev/", 5) == 0) return !is_under(path, "/dev/shm", 8);
  for (const char* line = settings().unguarded; *line != '\0';) {
    const size_t length = std::strcspn(line, "\n");
    if (is_under(path, line, length)) return true;
    line += length + (line[length] == '\n' ? 1 : 0);
  }
  return false;
}

Path link_target(const char* link) {
  char target[PATH_MAX];
  const long length = syscall(SYS_readlinkat, AT_FDCWD, link, target, sizeof target - 1);
  target[length > 0 ? length : 0] = '\0';
  return Path(target);
}

Path path_of_folder(int folder) {
  if (folder == AT_FDCWD) {
    char current[PATH_MAX];
    return Path(syscall(SYS_getcwd, current, sizeof current) > 0 ? as_seen(current) : "");
  }
  char digits[12] = {};
  char* first = &digits[sizeof digits - 1];
  for (auto rest = static_cast<unsigned>(folder); rest != 0 || *first == '\0'; rest /= 10)
    *--first = static_cast<char>('0' + rest % 10);
  return Path(as_seen(link_target(Path("/proc/thread-self/fd/", first).c_str()).c_str()));
}

}  // namespace

Path& Path::append(const char* text, size_t length) {
  is_too_long_ |= size_ + length >= sizeof text_;
  if (is_too_long_) return *this;
  std::memcpy(text_ + size_, text, length);
  cut(size_ + length);
  return *this;
}

void Path::drop_last_name() {
  const char* slash = std::strrchr(text_, '/');
  cut(slash ? slash - text_ : 0);
}

bool is_guarding() { return settings().written[0] != '\0'; }
Path written(const Path& path) { return Path(settings().written, path.c_str()); }
Path removed(const Path& path) { return Path(settings().removed, path.c_str()); }

const char* as_seen(const char* path) {
  const size_t length = std::strlen(settings().written);
  return is_under(path, settings().written, length) ? path + length : path;
}

mode_t mode_of(const char* path) {
  struct stat status;
  const int before = errno;
  const bool exists = syscall(SYS_newfstatat, AT_FDCWD, path, &status, AT_SYMLINK_NOFOLLOW) == 0;
  errno = before;
  return exists ? status.st_mode : 0;
}

Place::Place(int folder, const char* name, bool follows_link) : given(name) {
  const int before = errno;
  Path whole = !is_guarding() || !name || name[0] == '/' ? Path() : path_of_folder(folder);
  if (!is_guarding() || !name || (name[0] != '/' && whole.c_str()[0] != '/')) {
    is_guarded = false;
  } else {
    walk(whole.append("/").append(as_seen(name)), follows_link);
  }
  errno = before;
}

// Most paths leave the trial's two trees after a name or two, and are then not looked up there.
void Place::look() {
  for (size_t* from : {&unwritten_from_, &unmarked_from_, &removed_from_}) {
    if (path.size() <= *from) *from = SIZE_MAX;
  }
  written_mode = unwritten_from_ == SIZE_MAX ? mode_of(written(path).c_str()) : 0;
  if (written_mode == 0 && unwritten_from_ == SIZE_MAX) unwritten_from_ = path.size();
  if (unmarked_from_ == SIZE_MAX && removed_from_ == SIZE_MAX) {
    const mode_t mark = mode_of(removed(path).c_str());
    if (mark == 0) unmarked_from_ = path.size();
    if (mark & S_ISVTX) removed_from_ = path.size();
  }
  real_mode = removed_from_ == SIZE_MAX ? mode_of(path.size() > 0 ? path.c_str() : "/") : 0;
  is_diverted |= is_written() || removed_from_ != SIZE_MAX;
}

void Place::walk(Path rest, bool follows_link) {
  look();
  int links = 0;
  for (const char* next = rest.c_str(); *(next += std::strspn(next, "/")) != '\0';) {
    const char* name = next;
    const size_t length = std::strcspn(name, "/");
    next += length;
    has_folder = S_ISDIR(mode());
    if (!has_folder) {
      is_diverted |= written_mode != 0;
      path.append("/").append(name);
      written_mode = real_mode = 0;
      return;
    }
    if (length == 1 && name[0] == '.') continue;
    if (length == 2 && name[0] == '.' && name[1] == '.') {
      path.drop_last_name();
    } else {
      path.append("/").append(name, length);
    }
    if (is_unguarded(path.c_str()) && !std::strstr(next, "/..")) {
      is_guarded = false;
      path.append(next);
      return;
    }
    look();
    if (!S_ISLNK(mode()) || (*next == '\0' && !follows_link) || ++links > kMostLinks) continue;
    const Path target = link_target(is_written() ? written(path).c_str() : path.c_str());
    rest = Path(as_seen(target.c_str()), next);
    next = rest.c_str();
    path.drop_last_name();
    if (target.c_str()[0] == '/') path.cut(0);
    look();
  }
}

Path Place::for_reading() const {
  if (!is_diverted) return Path(given);
  if (!is_guarded || (real_mode != 0 && !is_written()))
    return Path(path.size() ? path.c_str() : "/");
  return written(path);
}

}  // namespace vramtrace::guard
