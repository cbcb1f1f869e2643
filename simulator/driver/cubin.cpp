#include "simulator/driver/cubin.h"

#include <elf.h>

#include <cstring>

namespace vramtrace::simulator {
namespace {

constexpr int kCudaObjectSymbol = 13;  // STT_CUDA_OBJECT

// An image need not be aligned.
template <class T>
T entry_of_image(const char* image, size_t offset, size_t index) {
  T entry;
  std::memcpy(&entry, image + offset + index * sizeof entry, sizeof entry);
  return entry;
}

}  // namespace

// CUDA's calls give no size for an image, so its offsets have to be trusted.
std::map<std::string, size_t> variables_of_cubin(const void* image) {
  const char* bytes = static_cast<const char*>(image);
  if (std::strncmp(bytes, ELFMAG, SELFMAG) != 0 || bytes[EI_CLASS] != ELFCLASS64) return {};
  const auto header = entry_of_image<Elf64_Ehdr>(bytes, 0, 0);
  if (header.e_machine != EM_CUDA) return {};
  std::map<std::string, size_t> variables;
  for (size_t section = 0; section < header.e_shnum; ++section) {
    const auto table = entry_of_image<Elf64_Shdr>(bytes, header.e_shoff, section);
    if (table.sh_type != SHT_SYMTAB) continue;
    const auto names = entry_of_image<Elf64_Shdr>(bytes, header.e_shoff, table.sh_link);
    for (size_t index = 0; index < table.sh_size / sizeof(Elf64_Sym); ++index) {
      const auto symbol = entry_of_image<Elf64_Sym>(bytes, table.sh_offset, index);
      const int type = ELF64_ST_TYPE(symbol.st_info);
      if (symbol.st_size > 0 && (type == STT_OBJECT || type == kCudaObjectSymbol))
        variables[bytes + names.sh_offset + symbol.st_name] = symbol.st_size;
    }
  }
  return variables;
}

}  // namespace vramtrace::simulator
