// Reads values as people type them.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace xe {

// In lower case, without surrounding blanks.
std::string normalized(std::string_view text);

// yes, on, true, 1 and their opposites.
std::optional<bool> parse_switch(std::string_view text);

// Decimal, or hexadecimal after 0x.
std::optional<uint64_t> parse_number(std::string_view text);

// 4096, 64k, 64K, 64KB, 1MiB, 1.5G. Every unit is a power of 1,024.
std::optional<uint64_t> parse_size(std::string_view text);

// 30, 30s, 0.5s, 500ms, 2m. A bare number is seconds.
std::optional<std::chrono::milliseconds> parse_duration(std::string_view text);

}  // namespace xe
