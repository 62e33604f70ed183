// The timeline of xe-run --trace, in the JSON Trace Event Format that Perfetto opens.
#pragma once

#include "xe-run/records.hpp"

namespace xe::run {

Status write_trace(const Job& job, const std::string& path);

}  // namespace xe::run
