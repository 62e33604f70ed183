// The capabilities, flags and orderings that the provider offers, and the libfabric definitions
// that are newer than the oldest headers it builds with.
#pragma once

#include <rdma/fi_endpoint.h>

namespace xe::fi {

constexpr uint64_t kInterfaces = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC;
constexpr uint64_t kMessageDirections = FI_SEND | FI_RECV;
constexpr uint64_t kAccessDirections = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
constexpr uint64_t kDomainCaps = FI_LOCAL_COMM | FI_REMOTE_COMM;
constexpr uint64_t kTransmitCaps = kInterfaces | FI_SEND | FI_READ | FI_WRITE | FI_HMEM | FI_FENCE;
constexpr uint64_t kReceiveCaps = kInterfaces | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE |
                                  FI_HMEM | FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE |
                                  FI_RMA_EVENT;
constexpr uint64_t kCaps = kTransmitCaps | kReceiveCaps | kDomainCaps;

constexpr uint64_t kCompletionLevels =
    FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE;
constexpr uint64_t kTransmitFlags = FI_COMPLETION | FI_INJECT | kCompletionLevels;
constexpr uint64_t kReceiveFlags = FI_COMPLETION | FI_MULTI_RECV;

// The protocol always keeps the first set of orderings. Asking for any of the second gives them
// all, and keeps RMA to a peer on one rail.
constexpr uint64_t kFreeOrders = FI_ORDER_SAS | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW |
                                 FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW | FI_ORDER_RAS |
                                 FI_ORDER_WAS | FI_ORDER_RAR | FI_ORDER_RMA_RAR;
constexpr uint64_t kCostlyOrders = FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW | FI_ORDER_SAR |
                                   FI_ORDER_SAW | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR |
                                   FI_ORDER_RMA_WAW;

constexpr int kPreferredMrMode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;

// From API 1.18: permits or forbids calls to NVIDIA's library, which the provider never makes.
constexpr int kOptionForeignGpuApi = FI_OPT_XPU_TRIGGER + 1;

// From API 1.20: FI_MR_DMABUF, struct fi_mr_dmabuf, and src_addr in a CQ error entry.
constexpr uint32_t kApi1_20 = FI_VERSION(1, 20);
constexpr uint64_t kMrDmabuf = uint64_t{1} << 40;
struct MrDmabuf {
  int fd;
  uint64_t offset;
  size_t len;
  void* base_addr;
};

}  // namespace xe::fi
