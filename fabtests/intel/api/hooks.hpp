// What the rig must learn above the driver, because a kernel is never told. Each hook calls the
// driver with the caller's arguments and returns its result.
#pragma once

#include <string_view>

namespace xe::intel {

// The hook that calls `function`, the driver's of that name; or `function` itself, if it has none.
void* hooked(std::string_view name, void* function);

}  // namespace xe::intel
