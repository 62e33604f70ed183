// The kinds of option that command_line.hpp offers, each with the parser of its value.
#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <sstream>

#include "common/values.hpp"
#include "support/command_line.hpp"

namespace xe::tools {
namespace {

std::optional<uint64_t> bounded(const std::string& text, uint64_t least, uint64_t most) {
  const auto value = parse_size(text);
  if (!value || *value < least || *value > most) return std::nullopt;
  return value;
}

}  // namespace

Option flag(std::string name, bool& into, std::string help) {
  return {std::move(name), "", std::move(help), "",
          [&into](const std::string&) { return into = true; }};
}

Option text(std::string name, std::string& into, std::string placeholder, std::string help) {
  return {std::move(name), std::move(placeholder), std::move(help), "a value",
          [&into](const std::string& value) { return !(into = value).empty(); }};
}

Option choice(std::string name, std::string& into, std::vector<std::string> choices,
              std::string help) {
  std::string placeholder;
  std::string accepted;
  for (const std::string& word : choices) {
    const bool first = &word == &choices.front();
    placeholder += (first ? "" : "|") + word;
    accepted += (first ? "" : &word == &choices.back() ? " or " : ", ") + word;
  }
  if (!into.empty()) help += fmt::format(" (default: {})", into);
  return {std::move(name), placeholder, std::move(help), accepted,
          [&into, choices = std::move(choices)](const std::string& value) {
            into = normalized(value);
            return std::find(choices.begin(), choices.end(), into) != choices.end();
          }};
}

Option amount(std::string name, uint64_t& into, uint64_t least, uint64_t most, std::string help) {
  return {std::move(name), "N", std::move(help), fmt::format("a number from {} to {}", least, most),
          [&into, least, most](const std::string& text) {
            const auto value = bounded(text, least, most);
            into = value.value_or(into);
            return value.has_value();
          }};
}

Option amounts(std::string name, std::vector<uint64_t>& into, uint64_t least, uint64_t most,
               std::string help) {
  return {std::move(name), "N,...", std::move(help),
          fmt::format("numbers from {} to {}, separated by commas", least, most),
          [&into, least, most](const std::string& text) {
            into.clear();
            std::istringstream words(text);
            for (std::string word; std::getline(words, word, ',');) {
              const auto value = bounded(word, least, most);
              if (!value) return false;
              into.push_back(*value);
            }
            return !into.empty();
          }};
}

int complain(const std::string& tool, const std::string& cause, int status) {
  fmt::print(stderr, "{}: {}\n", tool, cause);
  return status;
}

}  // namespace xe::tools
