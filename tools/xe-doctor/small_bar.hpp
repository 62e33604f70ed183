// Finds cards that Intel's driver leaves out, which Level Zero therefore cannot tell us about.
#pragma once

#include "topo/problem.hpp"

namespace xe::doctor {

// Under the xe kernel driver, Intel's Level Zero driver rejects a card without Resizable BAR.
// Describes the first such card that is not among the visible GPUs.
topo::Check check_rejected_cards();

}  // namespace xe::doctor
