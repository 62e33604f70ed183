// How xe-run tells the glue the way in which it started a process, for MPI_Comm_spawn.
#pragma once

namespace xe {

constexpr const char* kRunProgramVariable = "XE_RUN_PROGRAM";  // xe-run's own path.
constexpr const char* kRunOptionsVariable = "XE_RUN_OPTIONS";  // Separated by spaces.

}  // namespace xe
