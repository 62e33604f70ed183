// The provider's side of common/glue_ops.hpp.
#pragma once

#include "common/glue_ops.hpp"

namespace xe::fi {

extern const fi_xe_verbs_glue_ops kGlueOps;

}  // namespace xe::fi
