// xe-run's --profile, --trace and --report.
#pragma once

#include <string>

#include "common/error.hpp"

namespace xe::run {

struct Profiling {
  bool is_wanted() const { return table || !trace.empty(); }

  bool table = false;
  std::string trace;   // A file's name, or empty.
  std::string folder;  // Of the records.
};

// Gives this rank its record. Rank 0 also gets the process that reports when it has ended.
Status start_recording(const Profiling& wanted);

// Prints the table to `out` and writes the trace, as far as they are wanted.
Status report(const Profiling& wanted, std::FILE* out);

}  // namespace xe::run
