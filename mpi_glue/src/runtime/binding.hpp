// Where on its node this process is bound.
#pragma once

#include <string_view>

namespace xe::glue {

// A number that the node's processes share if they are bound within the same instance of a
// resource, which has one of MPICH's names. It is 0 if this one is bound within none.
int bound_instance(std::string_view resource);

}  // namespace xe::glue
