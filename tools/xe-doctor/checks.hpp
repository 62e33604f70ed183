// The doctor's sections, in the order in which they run.
#pragma once

#include <vector>

#include "gpu/device.hpp"
#include "transport/ib/ports.hpp"
#include "xe-doctor/report.hpp"

namespace xe::doctor {

// If `network` is false, the checks that matter only for NICs are left out.
void check_system(Report& report, bool network);
void check_gpus(Report& report);

// Whether any process of this user may trace this one. Ask before Level Zero starts, and give the
// answer to check_ptrace afterwards: it warns if the driver has changed that.
bool others_may_trace();
void check_ptrace(Report& report, bool traceable_at_start);

// Returns the ports that can be used.
std::vector<ib::Port> check_nics(Report& report);

// Returns whether the provider loads, by itself or under xe-run.
bool check_software(Report& report);

void check_transfers(Report& report, const std::vector<ib::Port>& ports, bool network);

// The indices in gpu::devices() of the GPUs that xe-run gives to ranks.
std::vector<size_t> gpus_for_jobs();

// Returns the GPU of gpus_for_jobs() that is nearest the port. That list must not be empty.
size_t nearest_gpu(const ib::Port& port);

}  // namespace xe::doctor
