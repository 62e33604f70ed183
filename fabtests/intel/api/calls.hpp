// Counts the calls that reach Intel's driver.
#pragma once

#include <string>

namespace xe::intel {

// A function that counts the call, and then is `function`. With a name, the control table's
// calls() knows it. Null if there are too many.
void* counting(void* function, const std::string& name);

uint64_t calls_of(std::string_view name);
void reset_calls();
// " zeInit=1 zeMemFree=2", for the named functions that were called.
std::string describe_calls();

}  // namespace xe::intel
