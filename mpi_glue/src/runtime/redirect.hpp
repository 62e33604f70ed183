// Gives functions of loaded libraries new addresses, for every caller in the process.
//
// Symbol interposition alone cannot place the glue: a preloaded library comes before every tool
// that the program links, and dlsym on a library's handle passes it by.
#pragma once

#include <vector>

#include "common/loaded_object.hpp"

namespace xe::glue {

struct Redirection {
  const LoadedObject* owner;
  const Elf64_Sym* symbol;
  void* target;
};

// Whatever in `objects` is bound to one of the symbols, and whatever looks one up later, gets its
// target. A pointer that a program has copied stays as it is.
void redirect(const std::vector<LoadedObject>& objects, const std::vector<Redirection>& changes);

}  // namespace xe::glue
