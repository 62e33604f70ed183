// The strategy of last resort: MPI works on a host copy laid out like the device buffer, so only
// the address changes. The bytes are counted as staged.
#pragma once

#include "strategy/arguments.hpp"

namespace xe::glue {

// What MPI does to a buffer.
enum class Access { read, write, both };

constexpr const char* kReductionOnCpu = "a reduction that MPI runs on the CPU";
constexpr const char* kFileAccess = "MPI-IO";

// Counts the bytes, or throws under FI_XE_VERBS_STAGING=never. What would fit an eager packet
// is counted as eager instead, and is never refused.
void admit_staging(size_t bytes, const char* reason);

// These do nothing for host memory. `reason` is a fixed phrase.
void stage(Call& call, Address address, const Pieces& pieces, Access access, const char* reason);
void stage(Call& call, const Buffer& buffer, Access access, const char* reason);

// Shared USM too: it migrates on a page fault, which a system call does not cause.
void stage_for_file(Call& call, const Buffer& buffer, Access access);

void refuse_device(const void* address, MPI_Count count, MPI_Datatype type);

}  // namespace xe::glue
