// A peer's region, and the accesses to it that the tests of one-sided operations share.
#pragma once

#include <optional>

#include "node.hpp"

namespace xe::test {

// Intel's driver cuts smaller allocations from pools, which cannot be granted.
constexpr size_t kRegionSize = 4 * kMi;

struct Remote {
  uint64_t address;
  uint64_t key;
};

inline Remote remote_of(const Owned<fid_mr>& region, const void* address) {
  return {address_of(address), region->key};
}

inline void write(Node& node, const void* from, size_t size, Remote to, size_t offset = 0,
                  uint64_t flags = 0) {
  const iovec range{const_cast<void*>(from), size};
  const fi_rma_iov target{to.address + offset, size, to.key};
  const fi_msg_rma message{&range, nullptr, 1, 0, &target, 1, nullptr, offset};
  node.post([&] { return fi_writemsg(node.ep.get(), &message, flags); });
}

inline void read(Node& node, void* to, size_t size, Remote from, size_t offset = 0) {
  node.post([&] {
    return fi_read(node.ep.get(), to, size, nullptr, 0, from.address + offset, from.key, nullptr);
  });
}

// A process that offers a zeroed region, and then never calls libfabric while it waits. It checks
// that the region holds the pattern that it is told.
inline Child start_passive_target(Buffer::Kind kind, const Options& options = {}) {
  return Child([=](Pipe& pipe) {
    std::optional<ze_app::Gpu> gpu;
    Buffer memory(kind == Buffer::host ? nullptr : &gpu.emplace(), kind, kRegionSize);
    memory.write(Data(kRegionSize));
    const Node node(options);
    const auto region = node.register_memory(memory.get(), kRegionSize);
    node.meet(pipe);
    pipe.send(remote_of(region, memory.get()));
    const auto size = pipe.receive<size_t>();
    REQUIRE(memory.read(size) == pattern(size, size));
  });
}

}  // namespace xe::test
