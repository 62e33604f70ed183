// fid_fabric, from which domains and event queues are opened. It has no state of its own.
#pragma once

#include "fi/object.hpp"

namespace xe::fi {

struct Fabric : fid_fabric, RefCounted {
  using Handle = fid_fabric;
};

int open_fabric(fi_fabric_attr* attr, fid_fabric** out, void* context);

}  // namespace xe::fi
