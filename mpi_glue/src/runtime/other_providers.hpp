// Lets other libfabric providers work in an MPI process.
//
// FI_PROVIDER is the only way to choose MPICH's provider, and it holds for the whole process. So
// the glue stands in front of fi_getinfo. Under FI_PROVIDER=xe_verbs, a caller that names another
// provider still gets it, and under a wider FI_PROVIDER, MPICH is offered xe_verbs alone.
#pragma once

namespace xe::glue {

// Stands in front of each libfabric that is loaded now.
void watch_provider_choice() noexcept;

// While it is set, this thread's calls are MPICH's.
void set_choosing_for_mpi(bool choosing);

}  // namespace xe::glue
