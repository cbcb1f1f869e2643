#include "analyzer/symbols/debug_info.h"

#include <dwarf.h>

#include <filesystem>

#include "analyzer/base/strings.h"

namespace vramtrace::symbols {

namespace {

constexpr int kMaxNesting = 256;

void add_ranges(RangeMap<Dwarf_Die>& map, Dwarf_Die die) {
  Dwarf_Addr base = 0;
  Dwarf_Addr start = 0;
  Dwarf_Addr end = 0;
  for (ptrdiff_t at = 0; (at = dwarf_ranges(&die, at, &base, &start, &end)) > 0;) {
    // The linker leaves the code that it discarded at address 0.
    if (start != 0 && start < end) map.add(start, end, die);
  }
}

template <typename Visit>
void for_each_child(Dwarf_Die parent, Visit visit) {
  Dwarf_Die child;
  if (dwarf_child(&parent, &child) != 0) return;
  do {
    visit(child);
  } while (dwarf_siblingof(&child, &child) == 0);
}

// Functions also lie inside namespaces, classes and, for lambdas, other functions.
void add_functions(RangeMap<Dwarf_Die>& map, Dwarf_Die parent, int nesting) {
  for_each_child(parent, [&](Dwarf_Die child) {
    if (dwarf_tag(&child) == DW_TAG_subprogram) add_ranges(map, child);
    if (nesting < kMaxNesting) add_functions(map, child, nesting + 1);
  });
}

void add_inlined_calls(std::vector<Dwarf_Die>& calls, Dwarf_Die scope, uint64_t address,
                       int nesting) {
  for_each_child(scope, [&](Dwarf_Die child) {
    if (nesting == kMaxNesting || dwarf_haspc(&child, address) != 1) return;
    if (dwarf_tag(&child) == DW_TAG_inlined_subroutine) calls.push_back(child);
    add_inlined_calls(calls, child, address, nesting + 1);
  });
}

const char* text_of(Dwarf_Die die, unsigned name) {
  Dwarf_Attribute attribute;
  return dwarf_formstring(dwarf_attr_integrate(&die, name, &attribute));
}

Dwarf_Word number_of(Dwarf_Die die, unsigned name) {
  Dwarf_Attribute attribute;
  Dwarf_Word number = 0;
  dwarf_formudata(dwarf_attr(&die, name, &attribute), &number);
  return number;
}

std::string name_of(Dwarf_Die function) {
  for (const unsigned attribute : {DW_AT_linkage_name, DW_AT_MIPS_linkage_name, DW_AT_name}) {
    if (const char* name = text_of(function, attribute)) return demangle(name);
  }
  return {};
}

std::string full_path(Dwarf_Die unit, const char* file) {
  if (file == nullptr) return {};
  const char* directory = text_of(unit, DW_AT_comp_dir);
  const std::filesystem::path path = std::filesystem::path(directory ? directory : "") / file;
  return printable(path.lexically_normal().string());
}

Function caller_of(Dwarf_Die unit, Dwarf_Die inlined) {
  Dwarf_Files* files = nullptr;
  dwarf_getsrcfiles(&unit, &files, nullptr);
  const char* file = dwarf_filesrc(files, number_of(inlined, DW_AT_call_file), nullptr, nullptr);
  return {.file = full_path(unit, file),
          .line = static_cast<uint32_t>(number_of(inlined, DW_AT_call_line))};
}

}  // namespace

DebugInfo::DebugInfo(Elf* elf) : dwarf_(dwarf_begin_elf(elf, DWARF_C_READ, nullptr), dwarf_end) {
  Dwarf_CU* unit = nullptr;
  Dwarf_Die die;
  while (dwarf_ &&
         dwarf_get_units(dwarf_.get(), unit, &unit, nullptr, nullptr, &die, nullptr) == 0) {
    add_ranges(units_, die);
  }
  units_.sort();
}

Functions DebugInfo::functions_at(uint64_t address) {
  const Dwarf_Die* found = units_.find(address);
  if (found == nullptr) return {};
  Dwarf_Die unit = *found;
  Dwarf_Line* row = dwarf_getsrc_die(&unit, address);
  int line = 0;
  if (dwarf_lineno(row, &line) != 0) return {};
  Functions functions = {{.file = full_path(unit, dwarf_linesrc(row, nullptr, nullptr)),
                          .line = static_cast<uint32_t>(line)}};

  const Dwarf_Die* outermost = functions_of(unit).find(address);
  if (outermost == nullptr) return functions;
  std::vector<Dwarf_Die> calls;
  add_inlined_calls(calls, *outermost, address, 0);
  for (; !calls.empty(); calls.pop_back()) {
    functions.back().name = name_of(calls.back());
    functions.push_back(caller_of(unit, calls.back()));
  }
  functions.back().name = name_of(*outermost);
  return functions;
}

const RangeMap<Dwarf_Die>& DebugInfo::functions_of(Dwarf_Die unit) {
  const auto [place, is_new] = functions_by_unit_.try_emplace(dwarf_dieoffset(&unit));
  if (is_new) {
    add_functions(place->second, unit, 0);
    place->second.sort();
  }
  return place->second;
}

}  // namespace vramtrace::symbols
