// libc's functions that take a path. Each hands the real function the path in the trial's view.

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <iterator>

#include "simulator/guard/changes.h"
#include "simulator/guard/listing.h"

namespace vramtrace::guard {
namespace {

// An argument that is only passed on. Passing more of them than a function takes does no harm.
using Word = uintptr_t;
using Name = const char*;

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names and declarations.
// The label keeps a hook apart from libc's own declaration of the name.
#define HOOK(result, name, ...)                                                         \
  extern "C" [[gnu::visibility("default")]] result hook_##name(__VA_ARGS__) asm(#name); \
  extern "C" result hook_##name(__VA_ARGS__)
#define REAL(name)                                         \
  [] {                                                     \
    static void* real;                                     \
    if (!real) real = dlsym(RTLD_NEXT, #name);             \
    return reinterpret_cast<decltype(&hook_##name)>(real); \
  }()

// The path comes first, second, or after a folder.
#define FIRST(result, name, use, follows)                                    \
  HOOK(result, name, Name path, Word a, Word b, Word c, Word d) {            \
    return REAL(name)(Argument(use, {AT_FDCWD, path, follows}), a, b, c, d); \
  }
#define SECOND(result, name, use, follows)                                      \
  HOOK(result, name, Word a, Name path, Word b, Word c, Word d, Word e) {       \
    return REAL(name)(a, Argument(use, {AT_FDCWD, path, follows}), b, c, d, e); \
  }
#define AT(result, name, use, follows)                                          \
  HOOK(result, name, int folder, Name path, Word a, Word b, Word c) {           \
    return REAL(name)(folder, Argument(use, {folder, path, follows}), a, b, c); \
  }
// NOLINTEND(bugprone-macro-parentheses)

Path for_reading(const Place& place) { return place.for_reading(); }

// A null or empty path stands for a descriptor, and stays.
class Argument {
 public:
  Argument(Path (*use)(const Place&), const Place& place)
      : given_(place.given), path_(given_ && *given_ != '\0' ? use(place) : Path()) {}
  operator Name() const { return given_ ? path_.c_str() : nullptr; }

 private:
  Name given_;
  Path path_;
};

bool follows(Word flags) { return !(flags & AT_SYMLINK_NOFOLLOW); }

int open_in_view(int folder, Name name, int flags, mode_t mode) {
  const Path path = name && *name != '\0' ? for_opening(folder, name, flags) : Path();
  return static_cast<int>(syscall(SYS_openat, folder, path.c_str(), flags, mode));
}

Path for_stream(Name name, Name mode) {
  int flags = std::strchr(mode, '+') ? O_RDWR | O_APPEND : *mode == 'r' ? O_RDONLY : O_WRONLY;
  if (*mode != 'r') flags |= O_CREAT | (*mode == 'w' ? O_TRUNC : 0);
  if (std::strchr(mode, 'x')) flags |= O_EXCL;
  return *name != '\0' ? for_opening(AT_FDCWD, name, flags) : Path();
}

// libc fills in the X's of the trial's own path, and the caller gets them.
template <class Make>
auto from_template(char* name, size_t suffix, Make make) {
  Path path = for_creating({AT_FDCWD, name, false});
  const auto result = make(const_cast<char*>(path.c_str()));
  const size_t length = std::strlen(name);
  const size_t tail = suffix + 6;
  if (length >= tail && path.size() >= tail)
    std::memcpy(name + length - tail, path.c_str() + path.size() - tail, tail);
  return result;
}

// A socket's address has room for only about a hundred bytes, so it goes through its folder's
// descriptor.
template <class Call>
int with_socket_address(const sockaddr* address, socklen_t size, bool creates, Call call) {
  const auto* local = reinterpret_cast<const sockaddr_un*>(address);
  constexpr size_t kPathAt = offsetof(sockaddr_un, sun_path);
  if (!address || size <= kPathAt || address->sa_family != AF_UNIX || local->sun_path[0] == '\0')
    return call(address, size);
  const Path name = Path().append(local->sun_path, strnlen(local->sun_path, size - kPathAt));
  const Place place(AT_FDCWD, name.c_str(), !creates);
  if (!place.is_diverted && !(creates && place.is_guarded)) return call(address, size);
  const Path path = creates ? for_creating(place) : place.for_reading();
  Path folder = path;
  folder.drop_last_name();
  const long file = syscall(SYS_openat, AT_FDCWD, folder.c_str(), O_PATH | O_CLOEXEC);
  sockaddr_un diverted = {AF_UNIX};
  std::snprintf(diverted.sun_path, sizeof diverted.sun_path, "/proc/self/fd/%ld%.80s", file,
                path.c_str() + folder.size());
  const int result = call(reinterpret_cast<const sockaddr*>(&diverted), sizeof diverted);
  if (file >= 0) close(static_cast<int>(file));
  return result;
}

// A server tells its clients the address that getsockname gives, so that must be the one it chose.
struct BoundSocket {
  ino_t inode;
  socklen_t size;
  sockaddr_un address;
};
BoundSocket bound_sockets[64];
std::atomic<size_t> bound_count;

ino_t inode_of(int socket) {
  struct stat status = {};
  syscall(SYS_fstat, socket, &status);
  return status.st_ino;
}

// A descriptor that was opened for reading is the real file's, and could change its mode or times.
template <class Call>
int on_own_copy(int file, Call call) {
  const Place place(file, "", false);
  if (!place.is_guarded || place.real_mode == 0) return call(file);
  const Path copy = for_changing(place);
  const auto own = static_cast<int>(syscall(SYS_openat, AT_FDCWD, copy.c_str(), O_CLOEXEC));
  if (own < 0) return -1;
  const int result = call(own);
  close(own);
  return result;
}

// libc's own search of PATH would miss a program that the trial has written.
Path program_in_view(Name name) {
  if (std::strchr(name, '/')) return Place(AT_FDCWD, name, true).for_reading();
  for (Name folder = std::getenv("PATH"); folder && *folder != '\0';) {
    const size_t length = std::strcspn(folder, ":");
    const Path candidate = Path().append(folder, length).append("/").append(name);
    const Place place(AT_FDCWD, candidate.c_str(), true);
    if (S_ISREG(place.mode()) && (place.mode() & S_IXUSR)) return place.for_reading();
    folder += length + (folder[length] == ':' ? 1 : 0);
  }
  return Path(name);
}

// See trial::kRenamePermit.
void rename_without_libc(int /*signal*/, siginfo_t* info, void* context) {
  mcontext_t& machine = static_cast<ucontext_t*>(context)->uc_mcontext;
#if defined(__x86_64__)
  const greg_t* all = machine.gregs;
  const greg_t in[] = {all[REG_RDI], all[REG_RSI], all[REG_RDX], all[REG_R10], all[REG_R8]};
  greg_t& out = machine.gregs[REG_RAX];
  const bool has_folders = info->si_syscall != SYS_rename;
#else
  const auto& in = machine.regs;
  auto& out = machine.regs[0];
  const bool has_folders = true;
#endif
  const int before = errno;
  const auto name = [&](int at) { return reinterpret_cast<Name>(in[at]); };
  const auto flags = static_cast<unsigned>(info->si_syscall == SYS_renameat2 ? in[4] : 0);
  const int result = has_folders ? rename_entry(static_cast<int>(in[0]), name(1),
                                                static_cast<int>(in[2]), name(3), flags)
                                 : rename_entry(AT_FDCWD, name(0), AT_FDCWD, name(1), 0);
  out = result == 0 ? 0 : -errno;
  errno = before;
}

[[gnu::constructor]] void start_guard() {
  if (!is_guarding()) return;
  struct sigaction action = {};
  action.sa_sigaction = rename_without_libc;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGSYS, &action, nullptr);
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): these are libc's names.
// clang-format off
FIRST(int, stat, for_reading, true) FIRST(int, lstat, for_reading, false)
FIRST(int, stat64, for_reading, true) FIRST(int, lstat64, for_reading, false)
SECOND(int, __xstat, for_reading, true) SECOND(int, __lxstat, for_reading, false)
SECOND(int, __xstat64, for_reading, true) SECOND(int, __lxstat64, for_reading, false)
AT(int, fstatat, for_reading, follows(b)) AT(int, fstatat64, for_reading, follows(b))
AT(int, statx, for_reading, follows(a)) AT(int, faccessat, for_reading, follows(b))
FIRST(int, access, for_reading, true) FIRST(int, euidaccess, for_reading, true)
FIRST(int, eaccess, for_reading, true) FIRST(long, pathconf, for_reading, true)
FIRST(int, statfs, for_reading, true) FIRST(int, statfs64, for_reading, true)
FIRST(int, statvfs, for_reading, true) FIRST(int, statvfs64, for_reading, true)
FIRST(long, readlink, for_reading, false) AT(long, readlinkat, for_reading, false)
FIRST(long, getxattr, for_reading, true) FIRST(long, lgetxattr, for_reading, false)
FIRST(long, listxattr, for_reading, true) FIRST(long, llistxattr, for_reading, false)
FIRST(int, chdir, for_reading, true) SECOND(int, inotify_add_watch, for_reading, true)
FIRST(int, execve, for_reading, true) FIRST(int, execv, for_reading, true)
SECOND(int, posix_spawn, for_reading, true)

FIRST(int, mkdir, for_creating, false) AT(int, mkdirat, for_creating, false)
FIRST(int, mkfifo, for_creating, false) AT(int, mkfifoat, for_creating, false)
FIRST(int, mknod, for_creating, false) AT(int, mknodat, for_creating, false)
SECOND(int, symlink, for_creating, false)

FIRST(int, truncate, for_changing, true) FIRST(int, truncate64, for_changing, true)
FIRST(int, chmod, for_changing, true) FIRST(int, lchmod, for_changing, false)
FIRST(int, chown, for_changing, true) FIRST(int, lchown, for_changing, false)
AT(int, fchmodat, for_changing, follows(b)) AT(int, fchownat, for_changing, follows(c))
FIRST(int, utime, for_changing, true) FIRST(int, utimes, for_changing, true)
FIRST(int, lutimes, for_changing, false) AT(int, utimensat, for_changing, follows(b))
FIRST(int, setxattr, for_changing, true) FIRST(int, lsetxattr, for_changing, false)
FIRST(int, removexattr, for_changing, true) FIRST(int, lremovexattr, for_changing, false)
// clang-format on

// Each of these has a twin for large files, which is the same on a 64-bit system.
#define WITH_AND_WITHOUT_64(hooks) hooks() hooks(64)
#define OPENING(bits)                                                                           \
  HOOK(int, open##bits, Name path, int flags, mode_t mode) {                                    \
    return open_in_view(AT_FDCWD, path, flags, mode);                                           \
  }                                                                                             \
  HOOK(int, openat##bits, int folder, Name path, int flags, mode_t mode) {                      \
    return open_in_view(folder, path, flags, mode);                                             \
  }                                                                                             \
  HOOK(int, __open##bits##_2, Name path, int flags) { return hook_open(path, flags, 0); }       \
  HOOK(int, __openat##bits##_2, int folder, Name path, int flags) {                             \
    return open_in_view(folder, path, flags, 0);                                                \
  }                                                                                             \
  HOOK(int, creat##bits, Name path, mode_t mode) {                                              \
    return open_in_view(AT_FDCWD, path, O_WRONLY | O_CREAT | O_TRUNC, mode);                    \
  }                                                                                             \
  HOOK(FILE*, fopen##bits, Name path, Name mode) {                                              \
    return REAL(fopen##bits)(path ? for_stream(path, mode).c_str() : path, mode);               \
  }                                                                                             \
  HOOK(FILE*, freopen##bits, Name path, Name mode, FILE* stream) {                              \
    return REAL(freopen##bits)(path ? for_stream(path, mode).c_str() : path, mode, stream);     \
  }                                                                                             \
  HOOK(FILE*, tmpfile##bits) {                                                                  \
    return fdopen(open_in_view(AT_FDCWD, P_tmpdir, O_TMPFILE | O_RDWR, 0600), "w+");            \
  }                                                                                             \
  HOOK(int, mkostemps##bits, char* name, int suffix, int flags) {                               \
    return from_template(name, suffix,                                                          \
                         [=](char* own) { return REAL(mkostemps##bits)(own, suffix, flags); }); \
  }                                                                                             \
  HOOK(int, mkstemps##bits, char* name, int suffix) { return hook_mkostemps(name, suffix, 0); } \
  HOOK(int, mkostemp##bits, char* name, int flags) { return hook_mkostemps(name, 0, flags); }   \
  HOOK(int, mkstemp##bits, char* name) { return hook_mkostemps(name, 0, 0); }                   \
  HOOK(int, __fxstatat##bits, int version, int folder, Name path, Word out, Word flags) {       \
    const Argument own(for_reading, {folder, path, follows(flags)});                            \
    return REAL(__fxstatat##bits)(version, folder, own, out, flags);                            \
  }                                                                                             \
  HOOK(dirent64*, readdir##bits, DIR* stream) {                                                 \
    Entries* entries = listing_of(stream);                                                      \
    return entries ? entries->next() : REAL(readdir##bits)(stream);                             \
  }                                                                                             \
  /* A large file that was opened only for reading: see kLargestCopy. */                        \
  HOOK(long, mmap##bits, Word at, Word size, int access, int flags, int file, off_t offset) {   \
    const long result = syscall(SYS_mmap, at, size, access, flags, file, offset);               \
    if (result != -1 || errno != EACCES || !(flags & MAP_SHARED)) return result;                \
    flags = (flags & ~MAP_TYPE) | MAP_PRIVATE | MAP_NORESERVE;                                  \
    return syscall(SYS_mmap, at, size, access, flags, file, offset);                            \
  }
                                                                    WITH_AND_WITHOUT_64(OPENING)

                                                                        HOOK(char*, mkdtemp,
                                                                             char* name) {
  return from_template(name, 0, [](char* own) { return REAL(mkdtemp)(own); }) ? name : nullptr;
}

HOOK(int, unlinkat, int folder, Name path, int flags) { return remove_entry(folder, path, flags); }
HOOK(int, unlink, Name path) { return remove_entry(AT_FDCWD, path, 0); }
HOOK(int, rmdir, Name path) { return remove_entry(AT_FDCWD, path, AT_REMOVEDIR); }
HOOK(int, remove, Name path) {
  return hook_unlink(path) == 0 ? 0 : errno == EISDIR ? hook_rmdir(path) : -1;
}

HOOK(int, renameat2, int from_folder, Name from, int to_folder, Name to, unsigned flags) {
  return rename_entry(from_folder, from, to_folder, to, flags);
}
HOOK(int, renameat, int from_folder, Name from, int to_folder, Name to) {
  return rename_entry(from_folder, from, to_folder, to, 0);
}
HOOK(int, rename, Name from, Name to) { return rename_entry(AT_FDCWD, from, AT_FDCWD, to, 0); }

HOOK(int, linkat, int from_folder, Name from, int to_folder, Name to, int flags) {
  const Argument source(for_changing, {from_folder, from, (flags & AT_SYMLINK_FOLLOW) != 0});
  return REAL(linkat)(from_folder, source, to_folder,
                      Argument(for_creating, {to_folder, to, false}), flags);
}
HOOK(int, link, Name from, Name to) { return hook_linkat(AT_FDCWD, from, AT_FDCWD, to, 0); }
HOOK(int, symlinkat, Name target, int folder, Name path) {
  return REAL(symlinkat)(target, folder, Argument(for_creating, {folder, path, false}));
}

#define ON_DESCRIPTOR(name)                                                         \
  HOOK(int, name, int file, Word a, Word b, Word c, Word d) {                       \
    return on_own_copy(file, [=](int own) { return REAL(name)(own, a, b, c, d); }); \
  }
ON_DESCRIPTOR(fchmod)
ON_DESCRIPTOR(fchown)
ON_DESCRIPTOR(futimens)
ON_DESCRIPTOR(futimes)
ON_DESCRIPTOR(fsetxattr)
ON_DESCRIPTOR(fremovexattr)

HOOK(int, execvp, Name name, Word arguments) {
  return REAL(execvp)(program_in_view(name).c_str(), arguments);
}

HOOK(DIR*, opendir, Name path) {
  DIR* stream = REAL(opendir)(Argument(for_reading, {AT_FDCWD, path, true}));
  begin_listing(stream);
  return stream;
}
HOOK(DIR*, fdopendir, int folder) {
  DIR* stream = REAL(fdopendir)(folder);
  begin_listing(stream);
  return stream;
}
HOOK(void, rewinddir, DIR* stream) {
  end_listing(stream);
  REAL(rewinddir)(stream);
  begin_listing(stream);
}
HOOK(int, closedir, DIR* stream) {
  end_listing(stream);
  return REAL(closedir)(stream);
}

HOOK(char*, getcwd, char* out, size_t size) {
  char* path = REAL(getcwd)(out, size);
  if (path) std::memmove(path, as_seen(path), std::strlen(as_seen(path)) + 1);
  return path;
}
HOOK(char*, realpath, Name path, char* out) {
  const Place place(AT_FDCWD, path, true);
  // The oldest version of the function, which dlsym may find, cannot allocate.
  char resolved[PATH_MAX];
  const bool is_own = place.is_guarded && place.is_written();
  if (!is_own && !REAL(realpath)(Argument(for_reading, place), resolved)) return nullptr;
  const Name result = is_own ? place.path.c_str() : as_seen(resolved);
  return out ? static_cast<char*>(std::memcpy(out, result, std::strlen(result) + 1))
             : strdup(result);
}
HOOK(char*, __realpath_chk, Name path, char* out) { return hook_realpath(path, out); }
HOOK(char*, canonicalize_file_name, Name path) { return hook_realpath(path, nullptr); }

HOOK(int, bind, int socket, const sockaddr* address, socklen_t size) {
  return with_socket_address(address, size, true, [=](const sockaddr* own, socklen_t own_size) {
    if (own != address && size <= sizeof(sockaddr_un)) {
      BoundSocket& bound = bound_sockets[bound_count++ % std::size(bound_sockets)];
      bound = {inode_of(socket), size};
      std::memcpy(&bound.address, address, size);
    }
    return REAL(bind)(socket, own, own_size);
  });
}
HOOK(int, getsockname, int socket, sockaddr* address, socklen_t* size) {
  const ino_t inode = bound_count > 0 ? inode_of(socket) : 0;
  const BoundSocket* bound = std::ranges::find(bound_sockets, inode, &BoundSocket::inode);
  if (inode == 0 || bound == std::end(bound_sockets))
    return REAL(getsockname)(socket, address, size);
  std::memcpy(address, &bound->address, std::min<size_t>(*size, sizeof bound->address));
  *size = bound->size;
  return 0;
}
HOOK(int, connect, int socket, const sockaddr* address, socklen_t size) {
  return with_socket_address(address, size, false, [=](const sockaddr* own, socklen_t own_size) {
    return REAL(connect)(socket, own, own_size);
  });
}
// NOLINTEND(bugprone-reserved-identifier)

}  // namespace vramtrace::guard
