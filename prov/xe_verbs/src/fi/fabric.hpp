#pragma once

#include "fi/object.hpp"

namespace xe::fi {

struct Fabric : fid_fabric, Depended {
  using Handle = fid_fabric;
};

int open_fabric(fi_fabric_attr* attr, fid_fabric** out, void* context);

}  // namespace xe::fi
