#include "preload/census/python_api.h"

#include <memory>
#include <string_view>

#include "preload/base/modules.h"
#include "preload/stacks/python_stack.h"

namespace vramtrace::preload::census {

namespace {

ssize_t member_offset(Object type, std::string_view name) {
  const auto* member = field<const Member*>(type, kTypeMembers);
  while (member != nullptr && member->name != nullptr && member->name != name) ++member;
  return member != nullptr && member->name != nullptr ? member->offset : python::kAbsent;
}

std::unique_ptr<Python> load(const python::Layout& layout) {
  auto found = std::make_unique<Python>(
      Python{layout, kHeapLayouts.at(layout.minor - python::kLayouts.front().minor)});
  bool is_whole = true;
  // The first definition counts: an executable may hold a copy of a library's variable.
  const auto get = [&]<typename Target>(Target& target, const char* symbol) {
    is_whole &= for_each_module([&](const Module& module) {
      target = reinterpret_cast<Target>(module.find(symbol));
      return target != Target{};
    });
  };
  get(found->next_item, "PyDict_Next");
  get(found->modules, "PyImport_GetModuleDict");
  get(found->first_thread, "PyInterpreterState_ThreadHead");
  get(found->own_thread, "PyGILState_GetThisThreadState");
  get(found->running_thread,
      layout.minor < 13 ? "_PyThreadState_UncheckedGet" : "PyThreadState_GetUnchecked");
  get(found->add_pending_call, "Py_AddPendingCall");
  get(found->take_gil, "PyGILState_Ensure");
  get(found->return_gil, "PyGILState_Release");
  get(found->release_gil, "PyEval_SaveThread");
  get(found->retake_gil, "PyEval_RestoreThread");
  get(found->import_module, "PyImport_ImportModule");
  get(found->new_function, "PyCFunction_NewEx");
  get(found->call_method, "PyObject_CallMethod");
  get(found->build_value, "Py_BuildValue");
  get(found->release, "Py_DecRef");
  get(found->clear_error, "PyErr_Clear");
  get(found->code_type, "PyCode_Type");
  get(found->string_type, "PyUnicode_Type");
  get(found->function_type, "PyFunction_Type");
  get(found->cell_type, "PyCell_Type");
  get(found->frame_type, "PyFrame_Type");
  get(found->module_type, "PyModule_Type");
  get(found->false_object, "_Py_FalseStruct");
  get(found->true_object, "_Py_TrueStruct");
  // A build with other options, or a patch release, may have moved what the tables say.
  Object tuple_type = 0;
  get(tuple_type, "PyTuple_Type");
  const auto size_of = [](Object type) { return field<intptr_t>(type, python::kTypeBasicSize); };
  const bool fits = is_whole && size_of(tuple_type) == found->tuple_items &&
                    member_offset(found->function_type, "__closure__") == found->function_closure;
  return fits ? std::move(found) : nullptr;
}

}  // namespace

std::string_view Python::ascii(Object string) const {
  if (string == 0 || type_of(string) != string_type ||
      (field<uint8_t>(string, python::kStringState) & python::kCompactAscii) !=
          python::kCompactAscii) {
    return {};
  }
  return {reinterpret_cast<const char*>(string + ascii_data),
          field<size_t>(string, python::kStringLength)};
}

const Python* Python::find() {
  const python::Layout* layout = python::layout();
  return layout != nullptr ? load(*layout).release() : nullptr;
}

}  // namespace vramtrace::preload::census
