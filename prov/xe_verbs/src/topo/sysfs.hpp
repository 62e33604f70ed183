// Reads the kernel's small text files. What cannot be read is empty.
#pragma once

#include <string>
#include <vector>

namespace xe::topo {

// Without the final newline.
std::string read_text(const std::string& path);

// With every symbolic link followed.
std::string resolve(const std::string& path);

// The last component of resolve(path).
std::string resolved_name(const std::string& path);

// Sorted.
std::vector<std::string> list_directory(const std::string& path);

}  // namespace xe::topo
