// Finds a library's relocations for a symbol, and overwrites the pointers that they have set.
#include "util/import_hook.hpp"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace xe {
namespace {

struct Library {
  std::string name;
  uintptr_t base;
  std::span<const Elf64_Phdr> segments;
};

// The list is copied, because dlopen must not be called from the iteration.
std::vector<Library> loaded_libraries() {
  std::vector<Library> libraries;
  const auto add = [](dl_phdr_info* info, size_t /*size*/, void* list) {
    static_cast<std::vector<Library>*>(list)->push_back(
        {info->dlpi_name, info->dlpi_addr, {info->dlpi_phdr, info->dlpi_phnum}});
    return 0;
  };
  ::dl_iterate_phdr(add, &libraries);
  return libraries;
}

// dlsym also searches the library's dependencies, so the symbol's own library is looked up.
bool defines(void* handle, const Library& library, const char* symbol) {
  void* address = ::dlsym(handle, symbol);
  Dl_info owner{};
  return address != nullptr && ::dladdr(address, &owner) != 0 && library.name == owner.dli_fname;
}

// The dynamic linker has made the whole pages of PT_GNU_RELRO read-only.
bool is_read_only(const Library& library, uintptr_t page, size_t page_size) {
  for (const Elf64_Phdr& segment : library.segments) {
    const uintptr_t start = library.base + segment.p_vaddr;
    if (segment.p_type == PT_GNU_RELRO && start < page + page_size &&
        page + page_size <= start + segment.p_memsz) {
      return true;
    }
  }
  return false;
}

bool overwrite(const Library& library, uintptr_t slot, void* value) {
  const size_t page_size = ::sysconf(_SC_PAGESIZE);
  const uintptr_t page = slot & ~(page_size - 1);
  const auto protect = [&](int access) {
    return !is_read_only(library, page, page_size) ||
           ::mprotect(reinterpret_cast<void*>(page), page_size, access) == 0;
  };
  if (!protect(PROT_READ | PROT_WRITE)) return false;
  std::atomic_ref(*reinterpret_cast<void**>(slot)).store(value);
  return protect(PROT_READ);
}

// glibc has already added the library's base to the addresses in its dynamic section.
bool hook_library(const Library& library, const link_map& map, std::string_view name, void* hook) {
  std::array<uint64_t, DT_NUM> dynamic{};
  for (const Elf64_Dyn* entry = map.l_ld; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag < DT_NUM) dynamic[entry->d_tag] = entry->d_un.d_val;
  }
  const auto* symbols = reinterpret_cast<const Elf64_Sym*>(dynamic[DT_SYMTAB]);
  const auto* names = reinterpret_cast<const char*>(dynamic[DT_STRTAB]);
  bool changed = false;
  for (const auto& [table, size] : {std::pair{DT_RELA, DT_RELASZ}, {DT_JMPREL, DT_PLTRELSZ}}) {
    const std::span relocations(reinterpret_cast<const Elf64_Rela*>(dynamic[table]),
                                dynamic[size] / sizeof(Elf64_Rela));
    for (const Elf64_Rela& relocation : relocations) {
      const size_t symbol = ELF64_R_SYM(relocation.r_info);
      if (symbol != STN_UNDEF && name == names + symbols[symbol].st_name) {
        changed |= overwrite(library, library.base + relocation.r_offset, hook);
      }
    }
  }
  return changed;
}

}  // namespace

bool hook_import(const char* marker, std::string_view name, void* hook) {
  const auto close = [](void* handle) { ::dlclose(handle); };
  bool changed = false;
  for (const Library& library : loaded_libraries()) {
    const std::unique_ptr<void, decltype(close)> handle(
        ::dlopen(library.name.c_str(), RTLD_LAZY | RTLD_NOLOAD));
    link_map* map = nullptr;
    if (handle && defines(handle.get(), library, marker) &&
        ::dlinfo(handle.get(), RTLD_DI_LINKMAP, &map) == 0) {
      changed |= hook_library(library, *map, name, hook);
    }
  }
  return changed;
}

}  // namespace xe
