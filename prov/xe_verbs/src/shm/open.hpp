// The way into the node-local link.
#pragma once

#include <memory>

#include "base/bell.hpp"
#include "link/link.hpp"

namespace xe::shm {

// `self` must outlive the link.
Result<std::unique_ptr<link::Link>> open_link(const wire::Address& self, link::Acceptor& acceptor,
                                              Bell& bell);

}  // namespace xe::shm
