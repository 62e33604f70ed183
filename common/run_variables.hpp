// How xe-run tells the glue the way in which it started a process, for MPI_Comm_spawn, and the
// provider where to leave its counters.
#pragma once

namespace xe {

constexpr const char* kRunProgramVariable = "XE_RUN_PROGRAM";  // xe-run's own path.
constexpr const char* kRunOptionsVariable = "XE_RUN_OPTIONS";  // Separated by spaces.

// The path of a memory file with the name below. The first process to lock it keeps its latest
// statistics there, until it prints them itself.
constexpr const char* kRunStatisticsVariable = "XE_RUN_STATISTICS";
constexpr const char* kRunStatisticsName = "xe_verbs statistics";

}  // namespace xe
