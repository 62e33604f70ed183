// The timeline of xe-run --trace, in the JSON Trace Event Format that Perfetto opens.
#pragma once

#include "xe-run/records.hpp"

namespace xe::run {

// Empties or makes the file. It refuses one that holds anything but a trace, because
// `xe-run --trace ./app input` would otherwise overwrite the program.
Status clear_trace(const std::string& path);

Status write_trace(const Job& job, const std::string& path);

}  // namespace xe::run
