// Which descriptors are render nodes. Every close and mmap of the process asks, so it takes no
// lock.
#pragma once

#include "drm/render_node.hpp"

namespace xe::intel {

// `fd` is a node's file in the tree of machine/sysfs.hpp. Does nothing if it is another file.
void open_node(int fd) noexcept;
void close_node(int fd) noexcept;
// Null for any other descriptor.
RenderNode* node_of(int fd) noexcept;

}  // namespace xe::intel
