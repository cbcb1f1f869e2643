#include "simulator/pytorch/python.h"

#include <dlfcn.h>

#include <algorithm>
#include <map>
#include <memory>
#include <set>
#include <string_view>
#include <vector>

#include "simulator/common/support.h"

namespace vramtrace::simulator::pytorch {
namespace {

// All of these are in the stable ABI.
struct PythonApi {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the arguments make a declaration.
#define FUNCTION(result, name, ...) \
  result (*name)(__VA_ARGS__) =     \
      reinterpret_cast<result (*)(__VA_ARGS__)>(dlsym(RTLD_DEFAULT, #name))
  FUNCTION(int, Py_IsInitialized);
  FUNCTION(void*, PyGILState_GetThisThreadState);
  FUNCTION(int, PyGILState_Ensure);
  FUNCTION(void, PyGILState_Release, int);
  FUNCTION(void, PyErr_Fetch, void**, void**, void**);
  FUNCTION(void, PyErr_Restore, void*, void*, void*);
  FUNCTION(void, PyErr_Clear);
  FUNCTION(void, Py_DecRef, void*);
  FUNCTION(void*, PyEval_GetFrame);
  FUNCTION(void*, PyImport_GetModuleDict);
  FUNCTION(void*, PyDict_GetItemString, void*, const char*);
  FUNCTION(void*, PyObject_GetAttrString, void*, const char*);
  FUNCTION(void*, PyObject_CallFunctionObjArgs, void*, ...);
  FUNCTION(int, PyObject_IsTrue, void*);
  FUNCTION(int, PyObject_IsInstance, void*, void*);
  FUNCTION(int, PySequence_Contains, void*, void*);
  FUNCTION(long, PyList_Size, void*);
  FUNCTION(void*, PyList_GetItem, void*, long);
  FUNCTION(long, PyLong_AsLong, void*);
  FUNCTION(int, PyBytes_AsStringAndSize, void*, char**, long*);
  FUNCTION(const char*, PyUnicode_AsUTF8AndSize, void*, long*);
#undef FUNCTION
};

const PythonApi& py() {
  static const PythonApi api;
  return api;
}

// Holds the GIL, and keeps the job's pending exception.
class Interpreter {
 public:
  Interpreter() : state_(py().PyGILState_Ensure()) { py().PyErr_Fetch(&type_, &value_, &trace_); }
  ~Interpreter() {
    py().PyErr_Restore(type_, value_, trace_);
    py().PyGILState_Release(state_);
  }
  Interpreter(const Interpreter&) = delete;
  Interpreter& operator=(const Interpreter&) = delete;

 private:
  int state_;
  void* type_ = nullptr;
  void* value_ = nullptr;
  void* trace_ = nullptr;
};

using Object = std::unique_ptr<void, void (*)(void*)>;

Object owned(void* object) {
  if (!object) py().PyErr_Clear();
  return {object, py().Py_DecRef};
}

Object attribute(void* object, const char* name) {
  return owned(object ? py().PyObject_GetAttrString(object, name) : nullptr);
}

Object from_module(const char* module, const char* name) {
  return attribute(py().PyDict_GetItemString(py().PyImport_GetModuleDict(), module), name);
}

Object call(const Object& function, void* argument = nullptr) {
  return owned(function ? py().PyObject_CallFunctionObjArgs(function.get(), argument, nullptr)
                        : nullptr);
}

// Borrowed. Anything but a list has none.
std::vector<void*> items_of(void* list) {
  std::vector<void*> items;
  for (long index = 0; list && index < py().PyList_Size(list); ++index)
    items.push_back(py().PyList_GetItem(list, index));
  py().PyErr_Clear();
  return items;
}

// An optimizer's constructor marks the step() of its class.
void add_classes_in_use(void* type, std::set<void*>& classes) {
  const Object subclasses = call(attribute(type, "__subclasses__"));
  for (void* subclass : items_of(subclasses.get())) {
    if (attribute(attribute(subclass, "step").get(), "hooked")) classes.insert(subclass);
    add_classes_in_use(subclass, classes);
  }
}

std::set<void*> optimizer_classes() {
  std::set<void*> classes;
  add_classes_in_use(from_module("torch.optim.optimizer", "Optimizer").get(), classes);
  return classes;
}

// The trainable weights, with their elements.
void add_weights_of(void* optimizer, std::map<void*, long>& all, std::set<void*>& trained) {
  const Object groups = attribute(optimizer, "param_groups");
  const Object state = attribute(optimizer, "state");
  for (void* group : items_of(state ? groups.get() : nullptr)) {
    for (void* weight : items_of(py().PyDict_GetItemString(group, "params"))) {
      const Object trains = attribute(weight, "requires_grad");
      const Object elements = call(attribute(weight, "numel"));
      if (!trains || !elements || py().PyObject_IsTrue(trains.get()) != 1) continue;
      all[weight] = py().PyLong_AsLong(elements.get());
      if (attribute(attribute(weight, "grad").get(), "numel") ||
          py().PySequence_Contains(state.get(), weight) == 1) {
        trained.insert(weight);
      }
    }
  }
}

std::optional<bool> passing_flag_in(void* frame) {
  const Object place = attribute(frame, "f_lasti");
  const Object code = attribute(attribute(frame, "f_code").get(), "co_code");
  const Object names = from_module("opcode", "opname");
  char* bytes = nullptr;
  long size = 0;
  if (!place || !code || !names || py().PyBytes_AsStringAndSize(code.get(), &bytes, &size) != 0)
    return std::nullopt;

  // A check jumps over its `raise`.
  std::optional<bool> jumps_if;
  const long first = std::max(py().PyLong_AsLong(place.get()), 0L);
  for (long at = first; at < size; at += 2) {
    void* item = py().PyList_GetItem(names.get(), static_cast<unsigned char>(bytes[at]));
    const std::string_view name = py().PyUnicode_AsUTF8AndSize(item, nullptr);
    const auto has = [&](const char* part) { return name.find(part) != std::string_view::npos; };
    if (jumps_if) {
      if (has("RAISE_VARARGS")) return jumps_if;
      if (has("JUMP") || has("RETURN") || has("STORE") || has("FOR_ITER")) break;
    } else if (has("POP_JUMP") && (has("IF_TRUE") || has("IF_FALSE"))) {
      jumps_if = has("IF_TRUE");
    } else if (has("RETURN_VALUE")) {
      return passing_flag_in(attribute(frame, "f_back").get());
    } else if (!has("CACHE") && !has("TO_BOOL") && !has("EXTENDED_ARG") && !has("CALL")) {
      if (at > first) break;
    }
  }
  return std::nullopt;
}

}  // namespace

bool is_python_thread() {
  return py().Py_IsInitialized && py().Py_IsInitialized() && py().PyGILState_GetThisThreadState();
}

std::optional<bool> flag_that_passes_check() {
  if (!is_python_thread()) return std::nullopt;
  const Interpreter interpreter;
  return passing_flag_in(py().PyEval_GetFrame());
}

bool has_optimizer() {
  const Interpreter interpreter;
  return !optimizer_classes().empty();
}

bool has_idle_weights() {
  if (!is_python_thread()) return false;
  const Interpreter interpreter;
  auto& trained = immortal<std::set<void*>>();
  std::map<void*, long> all;
  for (void* type : optimizer_classes()) {
    const Object referrers = call(from_module("gc", "get_referrers"), type);
    for (void* object : items_of(referrers.get())) {
      if (py().PyObject_IsInstance(object, type) == 1) add_weights_of(object, all, trained);
    }
  }
  long total = 0;
  long idle = 0;
  for (const auto& [weight, elements] : all) {
    total += elements;
    idle += trained.contains(weight) ? 0 : elements;
  }
  return idle * 10 > total;
}

}  // namespace vramtrace::simulator::pytorch
