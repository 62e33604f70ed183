// Finds the process's SYCL library, and gives it a Level Zero loader that it can use.
//
// DPC++ 2025 calls functions that Debian 12's loader lacks, and crashes. A process has one loader,
// the first that is opened, so a program that links SYCL gets a recent one before it starts.
#pragma once

#include <string>

namespace xe::sim {

// The folder of the SYCL library. It is empty if the process has loaded none.
std::string sycl_folder();

// Returns false if SYCL is about to use a loader that is too old, and says what to do about it.
bool loader_suits_sycl();

}  // namespace xe::sim
