// Gives strings, modules, frames and stacks their ids, and writes each definition once.
//
// The table outlives any one trace: threads start before CUDA does, and a forked child names its
// parent's lines. Whatever was defined while no trace was open is written when one opens.
#pragma once

#include <span>
#include <vector>

#include "preload/base/thread_state.h"
#include "preload/stacks/python_stack.h"

namespace vramtrace::preload {

struct CallSite {
  std::vector<python::Frame> python;
  std::span<void* const> native;
  const char* api = nullptr;
  StackId backward = 0;
  const char* autograd_node = nullptr;
  StackId thread_origin = 0;
  const char* operator_name = nullptr;
};

// One word, so that it stays in a register.
struct Captured {
  StackId id : 24 = 0;  // 0 when not even a shortened stack fits.
  bool in_torch_allocator : 1 = false;
  bool in_nccl : 1 = false;
  uint32_t unused : 6 = 0;
};

namespace stack_table {

Captured intern(const CallSite& site);

// The id of a string for an event to name. 0 when the table is full.
uint32_t string_id(const char* text);

// `stack` as the origin of a new thread. Threads that start their own successors, as a repeating
// timer does, would otherwise make a longer chain and a new id each time.
StackId as_origin(StackId stack);

// Brings a list up to date that has, for each stack's id, a number for its innermost line of
// Python.
void extend_innermost_lines(std::vector<uint64_t>& lines);

// Writes a record that frames depend on, as the definitions are written.
void keep(const std::string& record);

// Writes every definition to a trace that is being opened.
void publish_all();

// Forgets the addresses of modules that are gone, and returns whether any stack had one.
bool forget_unloaded_modules();

}  // namespace stack_table
}  // namespace vramtrace::preload
