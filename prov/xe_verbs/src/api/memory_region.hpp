#pragma once

#include <rdma/fi_domain.h>

namespace xe::api {

extern fi_ops_mr registration_ops;

}  // namespace xe::api
