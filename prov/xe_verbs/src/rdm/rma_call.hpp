// One RMA read or write of one range, as the application posted it.
#pragma once

#include <rdma/fabric.h>

#include "wire/packets.hpp"

namespace xe::rdm {

struct RmaCall {
  uint64_t right() const { return writes ? FI_REMOTE_WRITE : FI_REMOTE_READ; }
  uint64_t kind() const { return FI_RMA | (writes ? FI_WRITE : FI_READ); }
  // Returns the header that reports it to the target. `type` is that of the path it took.
  wire::Header header(wire::Type type) const {
    const bool has_data = (flags & FI_REMOTE_CQ_DATA) != 0;
    return {
        .type = type, .flags = has_data ? wire::kHasData : uint8_t{0}, .data = has_data ? data : 0};
  }
  wire::Header notice() const {
    return header(writes ? wire::Type::write_notice : wire::Type::read_notice);
  }

  wire::Target target;
  uint64_t data;  // The remote CQ data.
  void* context;
  uint64_t flags;  // The call's libfabric flags.
  bool writes;
};

}  // namespace xe::rdm
