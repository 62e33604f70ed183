#include "preload/nodes.hpp"

#include <array>
#include <charconv>

#include "machine/machine.hpp"

namespace xe::intel {
namespace {

constexpr int kMaxDescriptors = 1 << 16;

// It owns the nodes. Those of a parent process are neither used nor freed.
constinit std::array<std::atomic<RenderNode*>, kMaxDescriptors> nodes{};

}  // namespace

void open_node(int fd) noexcept {
  std::array<char, 8> text{};
  unsigned card = 0;
  if (fd < 0 || fd >= kMaxDescriptors || pread(fd, text.data(), text.size(), 0) <= 0) return;
  std::from_chars(text.begin(), text.end(), card);
  const bool is_xe = machine().model.driver == KernelDriver::xe;
  nodes[fd] = (is_xe ? open_xe(card) : open_i915(card)).release();
}

void close_node(int fd) noexcept {
  if (node_of(fd) != nullptr) delete nodes[fd].exchange(nullptr);
}

RenderNode* node_of(int fd) noexcept {
  RenderNode* const node = fd >= 0 && fd < kMaxDescriptors ? nodes[fd].load() : nullptr;
  return node != nullptr && !node->is_inherited() ? node : nullptr;
}

}  // namespace xe::intel
