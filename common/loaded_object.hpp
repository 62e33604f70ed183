// The program and its shared libraries as the dynamic linker has loaded them: their symbols, and
// the pointers by which they call each other. Nothing here opens or initializes a library.
#pragma once

#include <link.h>

#include <array>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace xe {

class LoadedObject {
 public:
  // In the order of loading, which begins with the program.
  static std::vector<LoadedObject> all();

  // It is empty for the program.
  const std::string& path() const { return path_; }
  std::string_view soname() const;
  bool needs(std::string_view soname) const;
  bool holds(const void* address) const { return segment_at(address, PT_LOAD) != nullptr; }

  // The dynamic symbols, both defined and imported.
  std::span<const Elf64_Sym> symbols() const { return symbols_; }
  std::string_view name_of(const Elf64_Sym& symbol) const { return names() + symbol.st_name; }
  void* address_of(const Elf64_Sym& symbol) const;

  // Makes the dynamic linker and dlsym give `address` for one of this object's definitions from now
  // on. Pointers that have been bound already stay as they are.
  bool redefine(const Elf64_Sym& symbol, void* address) const;

  // Offers each pointer that a relocation binds to a symbol, with the symbol's name, and stores
  // what `replacement` returns, unless that is null. Returns whether it stored any.
  bool rebind(const std::function<void*(std::string_view name, void* bound)>& replacement) const;

 private:
  explicit LoadedObject(const dl_phdr_info& info);

  template <class T>
  const T* table(Elf64_Addr address) const;
  const char* names() const;
  size_t count_symbols(Elf64_Addr gnu_hash) const;
  const Elf64_Phdr* segment_at(const void* address, uint32_t type) const;
  bool overwrite(const void* word, uintptr_t value) const;

  std::string path_;
  uintptr_t base_;
  std::span<const Elf64_Phdr> segments_;
  std::array<uint64_t, DT_NUM> tags_{};
  std::vector<uint64_t> needed_;
  std::span<const Elf64_Sym> symbols_;
};

inline bool is_import(const Elf64_Sym& symbol) { return symbol.st_shndx == SHN_UNDEF; }
inline bool is_function(const Elf64_Sym& symbol) {
  return !is_import(symbol) && ELF64_ST_TYPE(symbol.st_info) == STT_FUNC;
}

}  // namespace xe
