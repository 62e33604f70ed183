// The timeline of xe-run --trace, in the JSON Trace Event Format that Perfetto opens.
#pragma once

#include "xe-run/records.hpp"

namespace xe::run {

// Empties or makes the file. It refuses one that holds anything but a trace, since a forgotten name
// makes the program's own the trace's.
Status clear_trace(const std::string& path);

Status write_trace(const Job& job, const std::string& path);

}  // namespace xe::run
