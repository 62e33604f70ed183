// Reads files, symbolic links and directories under /sys, /proc and /boot.
#include "topo/sysfs.hpp"

#include <dirent.h>
#include <fcntl.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <memory>

#include "common/unique_fd.hpp"

namespace xe::topo {

std::string read_text(const std::string& path) {
  const UniqueFd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string text;
  std::array<char, 4096> block{};
  for (ssize_t size = 0; file && (size = ::read(file.get(), block.data(), block.size())) > 0;) {
    text.append(block.data(), size);
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

std::string resolve(const std::string& path) {
  std::array<char, PATH_MAX> resolved{};
  return ::realpath(path.c_str(), resolved.data()) != nullptr ? resolved.data() : "";
}

std::string resolved_name(const std::string& path) {
  const std::string resolved = resolve(path);
  return resolved.substr(resolved.rfind('/') + 1);
}

std::vector<std::string> list_directory(const std::string& path) {
  const auto close = [](DIR* directory) { ::closedir(directory); };
  const std::unique_ptr<DIR, decltype(close)> directory(::opendir(path.c_str()));
  std::vector<std::string> names;
  while (const dirent* entry = directory ? ::readdir(directory.get()) : nullptr) {
    if (entry->d_name[0] != '.') names.emplace_back(entry->d_name);
  }
  std::sort(names.begin(), names.end());
  return names;
}

}  // namespace xe::topo
