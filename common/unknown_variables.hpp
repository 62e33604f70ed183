// Finds the environment variables that look like settings and are none.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace xe {

// Returns a sentence for each variable that starts with `prefix` and does not go on with one of
// `known`. It names the known one that is most alike.
std::vector<std::string> unknown_variables(std::string_view prefix,
                                           const std::vector<std::string>& known);

}  // namespace xe
