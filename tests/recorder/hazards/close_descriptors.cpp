// The job closes every descriptor, and its next files take their numbers.
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <vector>

#include "tests/recorder/jobs/job.h"

void allocate_at_depth(int depth) {
  volatile char untouched_page[4096];
  untouched_page[0] = 0;
  depth > untouched_page[0] ? allocate_at_depth(depth - 1) : allocate_and_free();
}

int main() {
  allocate_and_free();
  // closefrom, which glibc has only from 2.34 on.
  if (syscall(SYS_close_range, 3, ~0U, 0) != 0) {
    for (int file = 3, limit = getdtablesize(); file < limit; ++file) close(file);
  }
  std::vector<int> files;
  for (int expected = 3; expected < 40; ++expected) {
    files.push_back(open(".", O_TMPFILE | O_RDWR, 0600));
    CHECK(files.back() == expected);
  }
  allocate_at_depth(50);
  // Enough to fill the ring, so that the writer gets to work.
  for (int round = 0; round < 40'000; ++round) allocate_and_free();
  for (const int file : files) {
    struct stat status = {};
    CHECK(fstat(file, &status) == 0 && S_ISREG(status.st_mode) && status.st_size == 0);
  }
  print_allocations();
}
