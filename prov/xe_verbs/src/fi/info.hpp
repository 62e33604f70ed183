// The provider's entry point for fi_getinfo.
#pragma once

#include <rdma/fabric.h>

namespace xe::fi {

// Whether a fabric or a domain has a name, and another than the provider's own.
bool names_another(const char* name);

int get_info(uint32_t version, const char* node, const char* service, uint64_t flags,
             const fi_info* hints, fi_info** out);

}  // namespace xe::fi
