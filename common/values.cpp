// Parsers for switches, numbers, sizes and durations.
#include "common/values.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <initializer_list>

#include "common/bytes.hpp"

namespace xe {
namespace {

struct Unit {
  std::initializer_list<std::string_view> names;
  uint64_t scale;
};

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

// Parses a number followed by one of `units`, and returns it in the smallest unit. The number may
// have a fraction, except with the smallest unit. Results from 2^53 are rejected, since a double
// does not hold them exactly.
std::optional<uint64_t> parse_scaled(std::string_view text, std::initializer_list<Unit> units) {
  const std::string word = normalized(text);
  const char* end = word.data() + word.size();
  double number = 0;
  const auto [rest, error] = std::from_chars(word.data(), end, number, std::chars_format::fixed);
  if (error != std::errc{} || !(number >= 0)) return std::nullopt;
  const std::string suffix = normalized({rest, end});
  for (const Unit& unit : units) {
    if (!is_one_of(suffix, unit.names)) continue;
    const double scaled = number * static_cast<double>(unit.scale);
    if (scaled >= 0x1p53 || (unit.scale == 1 && scaled != static_cast<uint64_t>(scaled))) break;
    return static_cast<uint64_t>(scaled);
  }
  return std::nullopt;
}

}  // namespace

std::string normalized(std::string_view text) {
  constexpr const char* kBlanks = " \t\r\n";
  std::string word(text.substr(0, text.find_last_not_of(kBlanks) + 1));
  word.erase(0, word.find_first_not_of(kBlanks));
  for (char& letter : word) {
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return word;
}

std::optional<bool> parse_switch(std::string_view text) {
  const std::string word = normalized(text);
  if (is_one_of(word, {"1", "y", "yes", "on", "true"})) return true;
  if (is_one_of(word, {"0", "n", "no", "off", "false"})) return false;
  return std::nullopt;
}

std::optional<uint64_t> parse_number(std::string_view text) {
  const std::string word = normalized(text);
  const bool hex = word.starts_with("0x");
  const char* end = word.data() + word.size();
  uint64_t value = 0;
  const auto [rest, error] =
      std::from_chars(word.data() + (hex ? 2 : 0), end, value, hex ? 16 : 10);
  if (error != std::errc{} || rest != end) return std::nullopt;
  return value;
}

std::optional<uint64_t> parse_size(std::string_view text) {
  return parse_scaled(text, {{{"", "b"}, 1},
                             {{"k", "kb", "ki", "kib"}, kKiB},
                             {{"m", "mb", "mi", "mib"}, kMiB},
                             {{"g", "gb", "gi", "gib"}, kGiB},
                             {{"t", "tb", "ti", "tib"}, kGiB * kKiB}});
}

std::optional<std::chrono::milliseconds> parse_duration(std::string_view text) {
  const auto count = parse_scaled(text, {{{"ms"}, 1}, {{"", "s"}, 1000}, {{"m", "min"}, 60000}});
  if (!count) return std::nullopt;
  return std::chrono::milliseconds(*count);
}

}  // namespace xe
