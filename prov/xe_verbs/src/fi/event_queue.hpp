// Opens a fid_eq, and implements fi_trywait for it.
#pragma once

#include <rdma/fi_eq.h>

namespace xe::fi {

int open_event_queue(fid_fabric* fabric, fi_eq_attr* attr, fid_eq** out, void* context);
int try_wait_for_event(fid* queue);

}  // namespace xe::fi
