#include "common/loaded_object.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>

namespace xe {

// The list is copied, because its users may call dlopen, which the iteration forbids.
std::vector<LoadedObject> LoadedObject::all() {
  std::vector<LoadedObject> objects;
  const auto add = [](dl_phdr_info* info, size_t /*size*/, void* list) {
    static_cast<std::vector<LoadedObject>*>(list)->push_back(LoadedObject(*info));
    return 0;
  };
  ::dl_iterate_phdr(add, &objects);
  return objects;
}

// glibc has added the base to the addresses in a dynamic section, unless that is read-only.
template <class T>
const T* LoadedObject::table(Elf64_Addr address) const {
  return reinterpret_cast<const T*>(address < base_ ? base_ + address : address);
}

const char* LoadedObject::names() const { return table<char>(tags_[DT_STRTAB]); }

LoadedObject::LoadedObject(const dl_phdr_info& info)
    : path_(info.dlpi_name), base_(info.dlpi_addr), segments_(info.dlpi_phdr, info.dlpi_phnum) {
  const auto dynamic = std::ranges::find(segments_, uint32_t{PT_DYNAMIC}, &Elf64_Phdr::p_type);
  if (dynamic == segments_.end()) return;
  Elf64_Addr gnu_hash = 0;
  for (const auto* entry = reinterpret_cast<const Elf64_Dyn*>(base_ + dynamic->p_vaddr);
       entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag < DT_NUM) tags_[entry->d_tag] = entry->d_un.d_val;
    if (entry->d_tag == DT_NEEDED) needed_.push_back(entry->d_un.d_val);
    if (entry->d_tag == DT_GNU_HASH) gnu_hash = entry->d_un.d_ptr;
  }
  symbols_ = {table<Elf64_Sym>(tags_[DT_SYMTAB]), count_symbols(gnu_hash)};
}

// Only a hash table tells the number. In GNU's, the last symbol ends the chain that begins latest.
size_t LoadedObject::count_symbols(Elf64_Addr gnu_hash) const {
  if (tags_[DT_HASH] != 0) return table<uint32_t>(tags_[DT_HASH])[1];
  if (gnu_hash == 0) return 0;
  struct Header {
    uint32_t buckets, first_symbol, bloom_words, bloom_shift;
  };
  const Header& header = *table<Header>(gnu_hash);
  const std::span buckets(
      table<uint32_t>(gnu_hash + sizeof header + header.bloom_words * sizeof(Elf64_Addr)),
      header.buckets);
  uint32_t last = buckets.empty() ? 0 : std::ranges::max(buckets);
  if (last < header.first_symbol) return header.first_symbol;
  const uint32_t* chains = buckets.data() + buckets.size();
  while ((chains[last - header.first_symbol] & 1) == 0) ++last;
  return last + 1;
}

std::string_view LoadedObject::soname() const {
  return tags_[DT_SONAME] != 0 ? names() + tags_[DT_SONAME] : "";
}

bool LoadedObject::needs(std::string_view soname) const {
  return std::ranges::any_of(needed_, [&](uint64_t name) { return soname == names() + name; });
}

void* LoadedObject::address_of(const Elf64_Sym& symbol) const {
  return reinterpret_cast<void*>(base_ + symbol.st_value);
}

const Elf64_Phdr* LoadedObject::segment_at(const void* address, uint32_t type) const {
  const auto found = std::ranges::find_if(segments_, [&](const Elf64_Phdr& segment) {
    return segment.p_type == type &&
           reinterpret_cast<uintptr_t>(address) - base_ - segment.p_vaddr < segment.p_memsz;
  });
  return found != segments_.end() ? &*found : nullptr;
}

// The page keeps its other rights meanwhile, since other threads may be using it.
bool LoadedObject::overwrite(const void* word, uintptr_t value) const {
  const Elf64_Phdr* segment = segment_at(word, PT_LOAD);
  const auto address = reinterpret_cast<uintptr_t>(word);
  if (segment == nullptr || address % sizeof value != 0) return false;
  const size_t page_size = ::sysconf(_SC_PAGESIZE);
  auto* page = reinterpret_cast<char*>(address & ~(page_size - 1));
  // The dynamic linker has made each page read-only that ends within PT_GNU_RELRO.
  const bool is_writable =
      (segment->p_flags & PF_W) != 0 && segment_at(page + page_size - 1, PT_GNU_RELRO) == nullptr;
  const int rights = PROT_READ | ((segment->p_flags & PF_X) != 0 ? PROT_EXEC : 0);
  if (!is_writable && ::mprotect(page, page_size, rights | PROT_WRITE) != 0) return false;
  std::atomic_ref(*reinterpret_cast<uintptr_t*>(address)).store(value);
  if (!is_writable) ::mprotect(page, page_size, rights);
  return true;
}

// The value is relative to the base, and may wrap around.
bool LoadedObject::redefine(const Elf64_Sym& symbol, void* address) const {
  return overwrite(&symbol.st_value, reinterpret_cast<uintptr_t>(address) - base_);
}

bool LoadedObject::rebind(const std::function<void*(std::string_view, void*)>& replacement) const {
  bool changed = false;
  for (const auto& [start, size] : {std::pair{DT_RELA, DT_RELASZ}, {DT_JMPREL, DT_PLTRELSZ}}) {
    for (const Elf64_Rela& relocation :
         std::span(table<Elf64_Rela>(tags_[start]), tags_[size] / sizeof(Elf64_Rela))) {
      const size_t index = ELF64_R_SYM(relocation.r_info);
      if (index == STN_UNDEF) continue;
      // A program that exports nothing has a hash table that does not count its imports.
      const Elf64_Sym& symbol = table<Elf64_Sym>(tags_[DT_SYMTAB])[index];
      const int type = ELF64_ST_TYPE(symbol.st_info);
      if (type != STT_FUNC && type != STT_NOTYPE) continue;
      const auto* slot = reinterpret_cast<const void*>(base_ + relocation.r_offset);
      void* bound = nullptr;
      std::memcpy(&bound, slot, sizeof bound);
      if (void* next = replacement(name_of(symbol), bound)) {
        changed |= overwrite(slot, reinterpret_cast<uintptr_t>(next));
      }
    }
  }
  return changed;
}

}  // namespace xe
