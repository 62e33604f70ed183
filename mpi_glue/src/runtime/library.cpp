#include "runtime/library.hpp"

#include <dlfcn.h>

namespace xe::glue {

void* library_symbol(const char* name) {
  // RTLD_NEXT goes by the return address, so this must not become a tail call.
  void* volatile symbol = dlsym(RTLD_NEXT, name);
  return symbol;
}

}  // namespace xe::glue
