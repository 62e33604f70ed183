// The server answers other ranks' requests on all of this process's windows. It runs in the engine,
// and so inside any MPI call, or on the provider's service thread while the program computes.
#pragma once

#include "window/exposure.hpp"

namespace xe::glue {

// The caller of these two holds the engine's lock.
void serve_window(uint64_t id, std::shared_ptr<Exposure> exposure);
void stop_serving(uint64_t id);

// After the engine has closed.
void forget_server();

}  // namespace xe::glue
