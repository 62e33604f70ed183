// Parses the values of variables and options as people type them. Every parser ignores case and
// surrounding blanks, and returns nullopt for text that it does not accept.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace xe {

// Returns `text` in lower case, without surrounding blanks.
std::string normalized(std::string_view text);

// Accepts y, yes, on, true and 1, and their opposites.
std::optional<bool> parse_switch(std::string_view text);

// Accepts a decimal number, or a hexadecimal one after 0x.
std::optional<uint64_t> parse_number(std::string_view text);

// Accepts sizes such as 4096, 64k, 64KB, 1MiB and 1.5G. Every unit is a power of 1,024.
std::optional<uint64_t> parse_size(std::string_view text);

// Accepts times such as 30, 30s, 0.5s, 500ms and 2m. A bare number is seconds.
std::optional<std::chrono::milliseconds> parse_duration(std::string_view text);

}  // namespace xe
