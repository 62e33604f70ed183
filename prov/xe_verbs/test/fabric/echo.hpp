// A peer that answers each message with the same bytes.
#pragma once

#include "node.hpp"

namespace xe::test {

// Runs the peer, as the body of a Child. It returns at an empty message. At the first error it
// exits without closing its endpoint.
void echo(Pipe& pipe);

// Sends a message to the peer, and throws with the cause unless the same bytes come back.
void expect_echo(Node& node, fi_addr_t peer, size_t size);

}  // namespace xe::test
