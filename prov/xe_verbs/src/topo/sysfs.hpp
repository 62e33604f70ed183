// Helpers for reading sysfs and procfs. Each returns an empty result if the path cannot be read.
#pragma once

#include <string>
#include <vector>

namespace xe::topo {

// Returns the contents of a file, without the final newline.
std::string read_text(const std::string& path);

// Returns the absolute path, with every symbolic link followed.
std::string resolve(const std::string& path);

// Returns the last component of resolve(path).
std::string resolved_name(const std::string& path);

// Returns the sorted names in a directory, leaving out those that start with a dot.
std::vector<std::string> list_directory(const std::string& path);

}  // namespace xe::topo
