#include "preload/cuda/lifetime.h"

#include <cstdlib>

#include "preload/base/config.h"
#include "preload/base/waiting.h"
#include "preload/cuda/contexts.h"
#include "preload/cuda/cupti.h"
#include "preload/cuda/facts.h"
#include "preload/cuda/sampler.h"
#include "preload/cuda/scopes.h"
#include "preload/cuda/work.h"
#include "preload/stacks/capture.h"
#include "preload/stacks/native_stack.h"
#include "preload/writer/guard.h"

namespace vramtrace::preload::cuda {

namespace {

constinit std::atomic<bool> touched = false;  // cuInit has been called, whatever came of it.
constinit std::atomic<bool> claimed = false;  // Some thread has taken on beginning to track.
constinit std::atomic<int> failure_written = 0;
constinit std::atomic<StackId> init_stack = 0;
constinit std::atomic<StackId> fork_stack = 0;
constinit std::atomic<bool> lost_to_fork = false;
constinit std::atomic<bool> shutdown_began = false;
constinit std::atomic<int> shutdown_holds = 0;

bool open_trace() { return trace::open(stack_table::publish_all); }

StackId stack_of_first_use() {
  python::look_for_interpreter();
  return capture_stack(NativeFrames::kAlways).id;
}

void write_failed_init(record::Init init) {
  if (failure_written.exchange(init.result) == init.result || !open_trace()) return;
  init.time = now();
  init.stack = stack_of_first_use();
  trace::write_record(record::encode(init));
  write_environment_facts();
}

void begin_tracking() {
  if (tracking_began || !open_trace()) return;
  // Every thread loads these for itself. One that waited for another could be holding the loader's
  // lock, in a library's constructor.
  pin_driver();
  native::load_fast_unwinder();
  nvml::load();
  if (claimed.exchange(true)) {
    wait_until(10 * kSecond, [] { return tracking_began || trace::is_stopped(); });
    return;
  }
  driver = find_driver();
  write_environment_facts();
  write_gpus();
  write_library_facts();
  init_stack = stack_of_first_use();
  trace::write_record(record::encode(record::Init{now(), init_stack}));
  write_early_scopes();
  tracking_began = true;
  start_sampler();
  if (config().cupti) subscribe_to_cupti();
}

}  // namespace

void before_init() { touched = true; }

void after_init(int result) {
  if (lost_to_fork) {
    if (result != CUDA_SUCCESS) report_use_after_fork();
  } else if (result == CUDA_SUCCESS) {
    begin_tracking();
  } else if (!tracking_began) {
    write_failed_init({.result = result});
  }
}

bool catch_up_with_driver() {
  int count = 0;
  if (!lost_to_fork && !trace::is_stopped() && find_driver().device_count(&count)) {
    before_init();
    begin_tracking();
  }
  return is_tracking();
}

void track_without_driver() {
  if (lost_to_fork || tracking_began) return;
  before_init();
  begin_tracking();
  if (is_tracking() && gpu_count() == 0) {
    trace::note("the CUDA driver is out of sight, so contexts and work were not recorded");
  }
}

void before_fork() {
  if (is_tracking()) fork_stack = capture_stack(NativeFrames::kAlways).id;
}

void after_fork_in_child() {
  // After a failed cuInit the child may well succeed, with other variables.
  if (claimed || (touched && failure_written == 0)) lost_to_fork = true;
  if (lost_to_fork) native::retire_fast_unwinder();
  touched = false;
  tracking_began = false;
  failure_written = 0;
}

bool is_lost_to_fork() { return lost_to_fork.load(std::memory_order_relaxed); }

void report_use_after_fork() {
  write_failed_init(
      {.result = CUDA_ERROR_NOT_INITIALIZED, .ancestor_init = init_stack, .fork = fork_stack});
}

// Exit handlers run last first, and the runtime has registered its own by the time it has made a
// context. A few tries cover a second runtime, without piling up handlers for ever.
void watch_for_shutdown() {
  static constinit std::atomic<int> tries = 0;
  if (tries >= 16) return;
  ++tries;
  std::atexit([] { guarded(shut_down); });
}

void shut_down() {
  if (!is_tracking() || shutdown_began.exchange(true)) return;
  wait_until(kSecond, [] { return shutdown_holds == 0; });
  discover_contexts(false);
  write_final_facts();
  write_work_counts();
  for_each_device(devices_ever_open, [](int device) { sample_memory(device, 0); });
  trace::write({.op = Op::kShutdown});
}

bool has_shut_down() { return shutdown_began.load(); }

BeforeShutdown::BeforeShutdown() { ++shutdown_holds; }
BeforeShutdown::~BeforeShutdown() { --shutdown_holds; }

}  // namespace vramtrace::preload::cuda
