// The machine's part of /dev and /sys, as a tree of ordinary files in the kernel cache. A render
// node there is a file that holds its card's number.
#pragma once

#include <string>

namespace xe::intel {

// The folder that stands for "/", with no link in its path. It is made on first use. Empty, after a
// message, if that is impossible.
const std::string& sysfs_root();

}  // namespace xe::intel
