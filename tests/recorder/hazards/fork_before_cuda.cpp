// Children that start CUDA for themselves, and end by exit and by _exit.
#include <initializer_list>

#include "tests/recorder/jobs/job.h"

int main() {
  for (const bool orderly : {true, false}) {
    const pid_t child = fork();
    if (child == 0) {
      allocate_and_free();
      print_allocations();
      orderly ? std::exit(0) : _exit(0);
    }
    CHECK(exit_status_of(child) == 0);
  }
}
