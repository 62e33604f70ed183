#include "xe-run/sysman.hpp"

#include <algorithm>

#include "support/environment.hpp"

namespace xe::run {
namespace {

constexpr const char* kSysman = "ZES_ENABLE_SYSMAN";

}  // namespace

bool sysman_is_chosen() {
  // The second variable tells SYCL's runtime to call zesInit and leave the first unset.
  return !tools::variable(kSysman).empty() ||
         tools::variable("UR_L0_ENABLE_SYSMAN_ENV_DEFAULT") == "0";
}

void enable_sysman_for(const std::vector<Tile>& visible) {
  if (sysman_is_chosen() || visible.empty()) return;
  // One newer GPU makes SYCL call zesInit, which older GPUs refuse once the variable is on.
  if (std::ranges::all_of(visible, &Tile::before_xe2)) tools::set_variable(kSysman, "1");
}

}  // namespace xe::run
