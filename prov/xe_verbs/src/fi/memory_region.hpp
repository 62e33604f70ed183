#pragma once

#include <rdma/fi_domain.h>

namespace xe::fi {

extern fi_ops_mr registration_ops;

}  // namespace xe::fi
