#include "preload/census/labels.h"

#include <algorithm>
#include <cctype>

#include "proto/secrets.h"

namespace vramtrace::preload::census {

namespace {

using Kind = Visit::Kind;
using Link = Census::Link;
using Part = Label::Part;

// This many keys of one dict are data, and not names.
constexpr size_t kManyKeys = 8;
constexpr size_t kLongestName = 128;

bool is_number(const std::string& name) {
  return !name.empty() && name.find_first_not_of("0123456789") == std::string::npos;
}

class Labeller {
 public:
  Labeller(Heap& heap, Labels& children) : heap_(heap), children_(children) {}

  void label_variables(Object globals) {
    const std::string scope = name_in(heap_.item(globals, "__name__"));
    const std::string file = heap_.text(heap_.item(globals, "__file__"));
    const Object out = heap_.item(globals, "_oh");
    heap_.for_each_item(globals, [&](Object name, Object value) {
      if (is_open(value))
        set(value, {Part::kStep, Link::kGlobal, value == out ? "Out" : name_in(name), scope, file});
    });
  }

  void label_locals(const Heap::Frame& frame) {
    const std::string function = name_in(field(frame.code, heap_.python.code_name));
    const std::string file = heap_.text(field(frame.code, heap_.python.code_file));
    heap_.for_each_local(frame, [&](Object name, Object value) {
      if (is_open(value)) set(value, {Part::kStep, Link::kLocal, name_in(name), function, file});
    });
  }

  void label_object(Object object, Part part) {
    const Heap::Class its = heap_.class_of(object);
    if (type_of(object) == heap_.python.cell_type) return set_all({Part::kHidden});
    if (std::string_view(Heap::class_name(object)) == "functools._lru_cache_wrapper")
      return set_all({Part::kStep, Link::kCache});
    if (type_of(object) == heap_.python.function_type) {
      heap_.for_each_cell(object, [&](Object name, Object cell) {
        set(cell, {Part::kStep, Link::kClosure, name_in(name)});
      });
      heap_.for_each_default(object, [&](Object name, Object value) {
        set(value, {Part::kStep, Link::kDefault, name_in(name)});
      });
    }
    if (const Heap::Frame frame = heap_.frame_in(object); frame.address != 0) label_locals(frame);
    set(type_of(object), {Part::kHidden});
    if (has_flag(object, kIsType)) {
      set(field(object, kTypeBase), {Part::kHidden});
      set(field(object, kTypeDict), {Part::kAttributes});
    }
    set(heap_.dict_of(object), {Part::kAttributes});
    if (has_flag(object, kIsDict)) label_items(object, part);
    if (its.is_container) return set_all({Part::kStep, Link::kItem});
    heap_.for_each_inline_attribute(
        object, [&](Object name, Object value) { set_attribute(value, name_in(name)); });
    label_members(object);
    for (auto& [child, label] : children_) {
      if (!is_open(child) || !its.is_torch || heap_.is_tracked_object(child)) continue;
      const bool is_itself =
          !its.is_context && heap_.torch.kind_of(child) != frameworks::TorchObjects::Kind::kNode;
      label = {is_itself ? Part::kHidden : Part::kStep, Link::kGraph};
    }
  }

  void label_tensor(uintptr_t tensor) {
    set(heap_.torch.read_tensor(tensor).gradient, {Part::kStep, Link::kAttribute, "grad"});
    set_all({Part::kStep, Link::kGraph});
  }

  void label_node() {
    for (auto& [child, label] : children_) {
      const bool is_context = heap_.is_tracked_object(child);
      label = {is_context ? Part::kStep : Part::kHidden, Link::kContext};
    }
  }

 private:
  std::string name_in(Object string) const { return heap_.text(string).substr(0, kLongestName); }

  bool is_open(uintptr_t child) const {
    const auto found = children_.find(child);
    return found != children_.end() && found->second.part == Part::kStep &&
           found->second.link == Link::kInside;
  }

  // The first label stands.
  void set(uintptr_t child, Label label) {
    if (is_open(child)) children_[child] = std::move(label);
  }

  void set_all(const Label& label) {
    for (const auto& [child, old] : children_) set(child, label);
  }

  void set_attribute(Object value, const std::string& name) {
    // Up to Python 3.10 a generator's frame is an object of its own.
    if (name == "gi_frame" || name == "cr_frame" || name == "ag_frame") set(value, {Part::kHidden});
    set(value, {frameworks::is_model_table(name) ? Part::kAttributes : Part::kStep,
                is_number(name) ? Link::kIndex : Link::kAttribute, name});
  }

  void label_items(Object dict, Part part) {
    std::vector<std::pair<Object, std::string>> items;
    size_t data_keys = 0;
    heap_.for_each_item(dict, [&](Object key, Object value) {
      if (!is_open(value) || (data_keys >= kManyKeys && part != Part::kAttributes)) return;
      items.emplace_back(value, name_in(key));
      data_keys += part != Part::kAttributes || is_number(items.back().second) ? 1 : 0;
    });
    for (const auto& [value, key] : items) {
      if (key.empty() || (data_keys >= kManyKeys && (part != Part::kAttributes || is_number(key))))
        continue;
      if (part == Part::kAttributes && !may_be_secret(key, true)) {
        set_attribute(value, key);
      } else if (!may_be_secret(key, false)) {
        set(value, {Part::kStep, Link::kKey, key});
      }
    }
  }

  // A key is the user's data. It is shown only if it looks like a word or two of a program.
  static bool may_be_secret(const std::string& key, bool is_attribute) {
    constexpr size_t kLongestKey = 32;
    constexpr ptrdiff_t kMostOddLetters = 3;
    if (mask_secrets({key}).front() != key) return true;
    if (is_attribute) return false;
    const auto odd = std::ranges::count_if(key, [](unsigned char letter) {
      return std::isdigit(letter) != 0 || std::isupper(letter) != 0;
    });
    return key.size() > kLongestKey || odd > kMostOddLetters ||
           !std::ranges::all_of(key, [](unsigned char letter) {
             return std::isalnum(letter) != 0 || letter == '_' || letter == '/' || letter == '.' ||
                    letter == '-';
           });
  }

  // Slots, and what built-in types publish the same way, such as a method's __self__.
  void label_members(Object object) {
    constexpr int kObject = 6;
    constexpr int kObjectOrError = 16;
    for (Object type = type_of(object); type != 0; type = field(type, kTypeBase)) {
      const auto* member = field<const Member*>(type, kTypeMembers);
      for (; member != nullptr && member->name != nullptr; ++member) {
        if (member->type == kObject || member->type == kObjectOrError)
          set_attribute(heap_.memory.word(object + member->offset), member->name);
      }
    }
  }

  Heap& heap_;
  Labels& children_;
};

}  // namespace

void label_children(Heap& heap, const Visit& parent, Label::Part part, Labels& children) {
  Labeller labeller(heap, children);
  switch (parent.kind) {
    case Kind::kGlobals:
      return labeller.label_variables(parent.address);
    case Kind::kFrame:
      return labeller.label_locals(heap.frame_at(parent.address));
    case Kind::kObject:
      return labeller.label_object(parent.address, part);
    case Kind::kTensor:
      return labeller.label_tensor(parent.address);
    case Kind::kNode:
      return labeller.label_node();
    case Kind::kStorage:
      return;
  }
}

std::string file_of_class(Heap& heap, Object object) {
  const Object type = has_flag(object, kIsType) ? object : type_of(object);
  if ((field(type, kTypeFlags) & kIsHeapType) == 0) return {};
  const std::string_view name = heap.ascii(heap.item(field(type, kTypeDict), "__module__"));
  const Object module = name.empty() ? 0 : heap.item(heap.python.modules(), name);
  if (module == 0 || type_of(module) != heap.python.module_type) return {};
  const Object globals = field(module, kModuleDict);
  if (!is_users_module(heap, globals)) return {};
  // A notebook has no file, and a script forgets its own when it ends.
  const std::string file = heap.text(heap.item(globals, "__file__"));
  return file.empty() ? "<main>" : file;
}

}  // namespace vramtrace::preload::census
