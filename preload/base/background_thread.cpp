#include "preload/base/background_thread.h"

#include <pthread.h>

#include <csignal>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <string>

#include "preload/base/thread_state.h"

namespace vramtrace::preload {

namespace {

struct Task {
  const char* name;
  std::function<void()> body;
};

void* run(void* argument) {
  const std::unique_ptr<Task> task(static_cast<Task*>(argument));
  this_thread.in_recorder = true;
  pthread_setname_np(pthread_self(), task->name);
  task->body();
  return nullptr;
}

}  // namespace

void start_background_thread(const char* name, std::function<void()> body) {
  auto* task = new Task{name, std::move(body)};
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread;
  const int error = pthread_create(&thread, nullptr, run, task);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (error != 0) {
    delete task;
    throw std::runtime_error(std::string("cannot start a thread: ") + std::strerror(error));
  }
  pthread_detach(thread);
}

}  // namespace vramtrace::preload
