// The table of memory registration calls, fi_mr_reg and its variants, that a domain offers.
#pragma once

#include <rdma/fi_domain.h>

namespace xe::fi {

extern fi_ops_mr registration_ops;

}  // namespace xe::fi
