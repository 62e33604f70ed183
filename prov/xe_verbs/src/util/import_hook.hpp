// Redirects the calls that a shared library makes to a function of another, by changing its global
// offset table. Calls from other libraries, and pointers that it has copied, are not affected.
#pragma once

#include <string_view>

namespace xe {

// Has each loaded library that defines `marker` call `hook` in place of the function `name`. The
// hook must stay loaded for ever. Returns whether any library was changed.
bool hook_import(const char* marker, std::string_view name, void* hook);

}  // namespace xe
