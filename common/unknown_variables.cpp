#include "common/unknown_variables.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "common/values.hpp"

namespace xe {
namespace {

// The share of two names' letters that lie in their longest common subsequence. Unlike the edit
// distance, it takes STAGE for STAGING and not for STATS.
double likeness(const std::string& one, const std::string& other) {
  std::vector<size_t> longest(other.size() + 1);
  for (const char letter : one) {
    size_t diagonal = 0;
    for (size_t i = 0; i < other.size(); ++i) {
      const size_t best = letter == other[i] ? diagonal + 1 : std::max(longest[i], longest[i + 1]);
      diagonal = std::exchange(longest[i + 1], best);
    }
  }
  return static_cast<double>(longest.back()) / static_cast<double>(one.size() + other.size());
}

}  // namespace

std::vector<std::string> unknown_variables(std::string_view prefix,
                                           const std::vector<std::string>& known) {
  std::vector<std::string> sentences;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (!text.starts_with(prefix)) continue;
    const std::string_view name = text.substr(0, text.find('=')).substr(prefix.size());
    if (std::ranges::find(known, name) != known.end()) continue;
    const auto nearest = std::ranges::max_element(known, {}, [&](const std::string& each) {
      return likeness(normalized(name), normalized(each));
    });
    sentences.push_back(fmt::format("{0}{1} is unknown and has no effect; the nearest is {0}{2}",
                                    prefix, name, *nearest));
  }
  return sentences;
}

}  // namespace xe
