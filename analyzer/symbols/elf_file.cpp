#include "analyzer/symbols/elf_file.h"

#include <cxxabi.h>
#include <elfutils/libdwelf.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <gelf.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <optional>
#include <stdexcept>

#include "analyzer/base/strings.h"
#include "analyzer/symbols/debug_info.h"

namespace vramtrace::symbols {

namespace {

namespace fs = std::filesystem;

using ElfHandle = std::unique_ptr<Elf, int (*)(Elf*)>;

// A trace can name any path, such as a device's.
ElfHandle open_elf(const fs::path& path) {
  [[maybe_unused]] static const unsigned kVersion = elf_version(EV_CURRENT);
  std::error_code error;
  if (!fs::is_regular_file(path, error)) {
    throw std::runtime_error(error ? error.message() : "it is not a file");
  }
  const int descriptor = open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (descriptor < 0) throw std::runtime_error(std::strerror(errno));
  ElfHandle elf(elf_begin(descriptor, ELF_C_READ_MMAP, nullptr), elf_end);
  if (elf) elf_cntl(elf.get(), ELF_C_FDREAD);
  close(descriptor);
  if (!elf || elf_kind(elf.get()) != ELF_K_ELF) throw std::runtime_error("it is not an ELF file");
  return elf;
}

std::string build_id_of(Elf* elf) {
  const void* bytes = nullptr;
  const ssize_t size = dwelf_elf_gnu_build_id(elf, &bytes);
  return size > 0 ? std::string(static_cast<const char*>(bytes), size) : std::string();
}

// Where gdb would look.
ElfHandle open_separate_debug_file(const fs::path& path, Elf* elf, const std::string& build_id) {
  const fs::path root = "/usr/lib/debug";
  std::vector<fs::path> candidates;
  GElf_Word checksum = 0;
  if (const char* name = dwelf_elf_gnu_debuglink(elf, &checksum)) {
    const fs::path folder = path.parent_path();
    candidates = {folder / name, folder / ".debug" / name, root / folder.relative_path() / name};
  }
  if (!build_id.empty()) {
    std::string hex;
    for (const unsigned char byte : build_id) hex += fmt::format("{:02x}", byte);
    candidates.push_back(root / ".build-id" / hex.substr(0, 2) / (hex.substr(2) + ".debug"));
  }
  for (const fs::path& candidate : candidates) {
    try {
      ElfHandle debug = open_elf(candidate);
      if (build_id_of(debug.get()) == build_id) return debug;
    } catch (const std::runtime_error&) {
      continue;
    }
  }
  return {nullptr, elf_end};
}

struct Name {
  Elf* elf;
  uint32_t section;
  uint32_t offset;
};

// The dynamic table goes last, so that of several names for one function the exported one wins.
void add_symbols(RangeMap<Name>& names, Elf* elf) {
  for (const GElf_Word type : {SHT_SYMTAB, SHT_DYNSYM}) {
    for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf, section)) != nullptr;) {
      GElf_Shdr header;
      if (gelf_getshdr(section, &header) == nullptr || header.sh_type != type) continue;
      Elf_Data* table = elf_getdata(section, nullptr);
      GElf_Sym symbol;
      for (int index = 0; gelf_getsym(table, index, &symbol) != nullptr; ++index) {
        if (GELF_ST_TYPE(symbol.st_info) != STT_FUNC || symbol.st_size == 0) continue;
        names.add(symbol.st_value, symbol.st_value + symbol.st_size,
                  {elf, header.sh_link, symbol.st_name});
      }
    }
  }
}

std::string_view without_parameters(std::string_view name) {
  const size_t close = name.rfind(')');
  if (close == std::string_view::npos || contains_any(name.substr(close), {"::", ">", "}"})) {
    return name;
  }
  int depth = 0;
  for (size_t at = close; at > 0; --at) {
    depth += name[at] == ')' ? 1 : name[at] == '(' ? -1 : 0;
    if (depth == 0) return name.substr(0, at);
  }
  return name;
}

}  // namespace

std::string demangle(const std::string& name) {
  if (!name.starts_with("_Z")) return printable(name);
  const std::unique_ptr<char, void (*)(void*)> plain(
      abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr), std::free);
  return printable(plain ? without_parameters(plain.get()) : name);
}

struct ElfFile::Parts {
  ElfHandle elf;
  ElfHandle separate = {nullptr, elf_end};
  std::string build_id;
  RangeMap<Name> names;
  std::optional<DebugInfo> debug_info;
};

ElfFile::ElfFile(const std::string& path, bool with_lines)
    : parts_(std::make_unique<Parts>(Parts{open_elf(path)})) {
  Parts& parts = *parts_;
  parts.build_id = build_id_of(parts.elf.get());
  if (with_lines && !parts.debug_info.emplace(parts.elf.get()).is_present()) {
    parts.separate = open_separate_debug_file(path, parts.elf.get(), parts.build_id);
  }
  if (parts.separate) {
    parts.debug_info.emplace(parts.separate.get());
    add_symbols(parts.names, parts.separate.get());
  }
  add_symbols(parts.names, parts.elf.get());
  parts.names.sort();
}

ElfFile::~ElfFile() = default;

const std::string& ElfFile::build_id() const { return parts_->build_id; }

Functions ElfFile::functions_at(uint64_t address) {
  Functions functions;
  if (parts_->debug_info) functions = parts_->debug_info->functions_at(address);
  if (functions.empty()) functions.emplace_back();
  // The symbol has the class and namespace even where DWARF gives a bare name.
  if (const Name* name = parts_->names.find(address)) {
    if (const char* text = elf_strptr(name->elf, name->section, name->offset)) {
      functions.back().name = demangle(text);
    }
  }
  return functions;
}

}  // namespace vramtrace::symbols
