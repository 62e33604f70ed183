// A peer that answers each message with the same bytes.
#pragma once

#include "node.hpp"

namespace xe::test {

// A Child's body. It ends at an empty message, and dies, with no goodbye, at the first error.
void echo(Line& line);

// Throws, with the cause, unless the bytes come back.
void expect_echo(Node& node, fi_addr_t peer, size_t size);

}  // namespace xe::test
