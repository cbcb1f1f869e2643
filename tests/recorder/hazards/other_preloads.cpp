// Run beside jemalloc, with its background threads, and beside a second hook on dlsym.
#include <dlfcn.h>

#include <thread>

#include "tests/recorder/jobs/job.h"

int main() {
  std::printf("jemalloc %d, second dlsym %d\n", dlsym(RTLD_DEFAULT, "mallctl") != nullptr,
              dlsym(RTLD_DEFAULT, "the_answer") != nullptr);
  std::thread(allocate_and_free).join();
  std::fflush(stdout);  // ThreadSanitizer may flush it again in the child.
  const pid_t child = fork();
  if (child == 0) _exit(0);
  CHECK(exit_status_of(child) == 0);
  print_allocations();
}
