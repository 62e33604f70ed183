// What a user can do about each reason for staging.
#pragma once

#include <string_view>

namespace xe::run {

std::string_view cure_for(std::string_view reason);

}  // namespace xe::run
