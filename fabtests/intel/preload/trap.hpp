// How the preloaded library takes over a function of the C library's.
#pragma once

#include <dlfcn.h>

// Starts the definition of `name`. It has another name in C++, since with _FORTIFY_SOURCE the
// headers define some of these themselves.
#define XE_TRAP(Result, name, parameters)                                                 \
  extern "C" [[gnu::visibility("default")]] Result trap_##name parameters __asm__(#name); \
  Result trap_##name parameters

// Inside XE_TRAP: the function that would have been called.
#define XE_NEXT(name)                                                                            \
  [] {                                                                                           \
    static auto* const next = reinterpret_cast<decltype(&trap_##name)>(dlsym(RTLD_NEXT, #name)); \
    return next;                                                                                 \
  }()
