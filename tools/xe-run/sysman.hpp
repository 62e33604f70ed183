// Keeps SYCL's free-memory query working when the provider starts Level Zero first.
//
// On GPUs before Xe2, SYCL's runtime turns Sysman on by setting ZES_ENABLE_SYSMAN just before its
// own zeInit. The driver reads that variable only once, at the first zeInit of the process.
#pragma once

#include <vector>

#include "xe-run/survey.hpp"

namespace xe::run {

// Whether the user has chosen how Sysman starts.
bool sysman_is_chosen();

// Sets ZES_ENABLE_SYSMAN=1 if the user has not chosen and the program sees only GPUs before Xe2.
void enable_sysman_for(const std::vector<Tile>& visible);

}  // namespace xe::run
