// libunwind tests whether an address can be read by writing from it into a pipe that it keeps open.
// If the job closed that pipe and reused the number, those bytes would go into the job's file. So
// our copy is given a pretend pipe, which tests the address and needs no descriptor.
#include "preload/stacks/libunwind.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <string>

#include "preload/base/modules.h"

namespace vramtrace::preload::native {

namespace {

constexpr int kPretendPipe = INT32_MAX;

int pretend_pipe(int* ends, int /*flags*/) {
  ends[0] = ends[1] = kPretendPipe;
  return 0;
}

ssize_t pretend_read(int descriptor, void* into, size_t size) {
  if (descriptor != kPretendPipe) return read(descriptor, into, size);
  errno = EAGAIN;
  return -1;
}

long pretend_syscall(long number, long first, long second, long third, long fourth, long fifth,
                     long sixth) {
  if (number != SYS_write || static_cast<int>(first) != kPretendPipe) {
    return syscall(number, first, second, third, fourth, fifth, sixth);
  }
  // The kernel reads the signal set before it rejects the meaningless first argument.
  const long word = second & ~7L;
  const bool readable =
      word != 0 && syscall(SYS_rt_sigprocmask, -1, word, nullptr, 8) != 0 && errno == EINVAL;
  errno = readable ? 0 : EFAULT;
  return readable ? 1 : -1;
}

template <typename Function>
bool redirect(const Module& module, const char* symbol, Function* replacement) {
  const auto page_size = static_cast<uintptr_t>(getpagesize());
  for (void** slot : module.import_slots(symbol)) {
    void* page = reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(slot) & ~(page_size - 1));
    if (mprotect(page, page_size, PROT_READ | PROT_WRITE) != 0) return false;
    *slot = reinterpret_cast<void*>(replacement);
  }
  return true;
}

std::string own_directory() {
  Dl_info info = {};
  if (dladdr(reinterpret_cast<void*>(own_directory), &info) == 0) return ".";
  const std::string path = info.dli_fname;
  return path.substr(0, path.rfind('/'));
}

}  // namespace

Backtrace load_libunwind() {
#ifdef __SANITIZE_THREAD__
  // It takes a lock at the very end of a thread, when ThreadSanitizer's state for it is gone.
  return nullptr;
#elif defined(__aarch64__)
  // There libunwind 1.6 crashes on some stacks, and gives each return address less one.
  return nullptr;
#endif
  const std::string path = own_directory() + "/vramtrace/libunwind.so.8";
  if (dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE) == nullptr) {
    dlerror();  // The job must not find our error there.
    return nullptr;
  }
  Backtrace backtrace = nullptr;
  for_each_module([&](const Module& module) {
    if (module.path() != path) return false;
    if (redirect(module, "read", pretend_read) && redirect(module, "syscall", pretend_syscall) &&
        redirect(module, "pipe2", pretend_pipe)) {
      module.load(backtrace, "unw_backtrace");
    }
    return true;
  });
  return backtrace;
}

}  // namespace vramtrace::preload::native
