// Lets the job's children start that would refuse a preloaded library.
#include <features.h>

extern "C" {

// AddressSanitizer wants to be the first library, so that its malloc wins. The recorder has none.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
[[gnu::visibility("default")]] const char* __asan_default_options() {
  return "verify_asan_link_order=0";
}

// musl's loader would fail on the recorder's need of glibc, and end the program. But it skips a
// library that defines these two, which it takes for a second C library. hide_decoys.py then marks
// them hidden, which musl overlooks and glibc respects: there they define nothing.
#if __GLIBC_PREREQ(2, 28)
[[gnu::visibility("default")]] char decoy_start asm("__libc_start_main") = 0;
[[gnu::visibility("default")]] char decoy_input asm("stdin") = 0;
#endif
}
