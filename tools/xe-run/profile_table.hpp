// The text that xe-run --profile ends with.
#pragma once

#include "xe-run/records.hpp"

namespace xe::run {

std::string profile_table(const Job& job);

}  // namespace xe::run
