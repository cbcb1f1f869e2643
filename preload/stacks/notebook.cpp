#include "preload/stacks/notebook.h"

#include <sys/types.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <utility>

#include "preload/base/fork_gate.h"
#include "preload/stacks/stack_table.h"
#include "preload/writer/guard.h"
#include "preload/writer/records.h"
#include "proto/secrets.h"

namespace vramtrace::preload::notebook {

namespace {

constexpr size_t kMaxCellLines = 20'000;
constexpr size_t kMaxCellLineBytes = 500;

struct PyObject;

// All of it is in CPython's stable ABI.
struct PythonApi {
  int (*add_pending_call)(int (*)(void*), void*);
  PyObject* (*modules)();
  PyObject* (*attribute)(PyObject*, const char*);  // The only one that returns a new reference.
  void (*release)(PyObject*);
  PyObject* (*dict_item)(PyObject*, const char*);
  PyObject* (*tuple_item)(PyObject*, ssize_t);
  PyObject* (*list_item)(PyObject*, ssize_t);
  long (*to_long)(PyObject*);
  const char* (*to_utf8)(PyObject*, ssize_t*);
  void (*clear_error)();
};

std::optional<PythonApi> load_python_api() {
  PythonApi api = {};
  const bool found = for_each_module([&](const Module& module) {
    const auto load = [&](auto& function, const char* name) {
      module.load(function, name);
      return function != nullptr;
    };
    return load(api.add_pending_call, "Py_AddPendingCall") &&
           load(api.modules, "PyImport_GetModuleDict") &&
           load(api.attribute, "PyObject_GetAttrString") && load(api.release, "Py_DecRef") &&
           load(api.dict_item, "PyDict_GetItemString") && load(api.tuple_item, "PyTuple_GetItem") &&
           load(api.list_item, "PyList_GetItem") && load(api.to_long, "PyLong_AsLong") &&
           load(api.to_utf8, "PyUnicode_AsUTF8AndSize") && load(api.clear_error, "PyErr_Clear");
  });
  return found ? std::optional(api) : std::nullopt;
}

// A dictionary that is reached from a loaded module through plain attributes, so that reading it
// imports nothing and runs no Python code. It is empty when any step is missing.
class PythonDict {
 public:
  PythonDict(const PythonApi& api, const char* module, std::initializer_list<const char*> path)
      : api_(api) {
    PyObject* at = api.dict_item(api.modules(), module);
    for (const char* name : path) {
      if (at == nullptr) break;
      at = api.attribute(at, name);
      api.clear_error();
      api.release(std::exchange(dict_, at));
    }
  }
  ~PythonDict() { api_.release(dict_); }
  PythonDict(const PythonDict&) = delete;
  PythonDict& operator=(const PythonDict&) = delete;

  PyObject* find(const std::string& key) const {
    return dict_ != nullptr ? api_.dict_item(dict_, key.c_str()) : nullptr;
  }

 private:
  const PythonApi& api_;
  PyObject* dict_ = nullptr;
};

using CellPlace = std::pair<std::string, uint32_t>;  // A file and a line.

struct CellLines {
  std::set<CellPlace> wanted;
  std::map<CellPlace, uint32_t> written;  // With the cell's number, which a second run changes.
};

constinit std::mutex cell_mutex;
constinit CellLines* cell_lines = nullptr;
constinit std::atomic<bool> call_is_pending = false;

template <typename Use>
void with_cell_lines(Use use) {
  const NoFork no_fork;
  const std::lock_guard lock(cell_mutex);
  if (cell_lines == nullptr) cell_lines = new CellLines;
  use(*cell_lines);
}

// An entry of linecache.cache is (size, time, lines, name).
std::string_view cached_line(const PythonApi& api, PyObject* entry, uint32_t line) {
  PyObject* lines = api.tuple_item(entry, 2);
  PyObject* string = lines != nullptr ? api.list_item(lines, ssize_t{line} - 1) : nullptr;
  ssize_t size = 0;
  const char* text = string != nullptr ? api.to_utf8(string, &size) : nullptr;
  api.clear_error();
  if (text == nullptr) return {};
  return {text, static_cast<size_t>(size)};
}

// The interpreter is called outside `guarded` and the lock: a collection there may free tensors.
int read_wanted_cells(void* /*unused*/) {
  call_is_pending = false;
  std::optional<PythonApi> api;
  std::set<CellPlace> wanted;
  guarded([&] {
    with_cell_lines([&](CellLines& lines) {
      api = load_python_api();
      wanted.swap(lines.wanted);
    });
  });
  if (!api || python::is_finalizing()) return 0;

  const PythonDict sources(*api, "linecache", {"cache"});
  // From IPython 8 on.
  const PythonDict numbers(*api, "IPython.core.interactiveshell",
                           {"InteractiveShell", "_instance", "compile", "_filename_map"});
  for (const CellPlace& place : wanted) {
    PyObject* counter = numbers.find(place.first);
    const auto number = static_cast<uint32_t>(counter ? std::max(api->to_long(counter), 0L) : 0);
    api->clear_error();
    PyObject* entry = sources.find(place.first);
    const std::string_view text = entry != nullptr ? cached_line(*api, entry, place.second) : "";
    if (number != 0 || !text.empty())
      guarded([&] { write_cell_line(place.first, place.second, number, text); });
  }
  return 0;
}

}  // namespace

bool may_be_cell(const std::string& file) {
  const size_t folder_end = file.rfind('/');
  return file.find("ipython-input-") != std::string::npos ||
         (folder_end != std::string::npos && (file.find("/ipykernel_") < folder_end ||
                                              file.find("/.ipykernel/") != std::string::npos));
}

void write_cell_line(const std::string& file, uint32_t line, uint32_t number,
                     std::string_view text) {
  bool is_news = false;
  with_cell_lines([&](CellLines& lines) {
    if (lines.written.size() >= kMaxCellLines) return;
    const auto [known, is_new] = lines.written.try_emplace({file, line}, number);
    is_news = is_new || std::exchange(known->second, number) != number;
  });
  if (!is_news) return;
  stack_table::keep(record::encode(record::CellLine{
      file, line, number, mask_secrets_in_code(text.substr(0, kMaxCellLineBytes))}));
}

void describe_cells(std::span<const python::Frame> frames) {
  bool any = false;
  for (const python::Frame& frame : frames) {
    if (!may_be_cell(frame.file)) continue;
    any = true;
    with_cell_lines([&](CellLines& lines) {
      if (lines.wanted.size() < kMaxCellLines) lines.wanted.emplace(frame.file, frame.line);
    });
  }
  // A kernel that has not touched CUDA is left alone. So is Python 3.8, which answers a pending
  // call during its exit handlers by printing an error, as if the caller held the GIL.
  if (!any || !trace::is_open() || python::interpreter()->version.starts_with("3.8.")) return;
  // One at a time: a thread that holds the GIL then never waits for the interpreter's queue.
  if (call_is_pending.exchange(true)) return;
  const NoFork no_fork;
  const std::optional<PythonApi> api = load_python_api();
  if (!api || api->add_pending_call(read_wanted_cells, nullptr) != 0) call_is_pending = false;
}

}  // namespace vramtrace::preload::notebook
