// Implements the echo peer and its client.
#include "echo.hpp"

namespace xe::test {

void echo(Pipe& pipe) {
  Node node;
  const fi_addr_t peer = node.meet(pipe);
  Data data(16 * kMi);
  try {
    for (size_t size = 1; size != 0;) {
      node.receive(data.data(), data.size(), peer);
      size = node.success().len;
      node.send(data.data(), size, peer);
      node.success();
    }
  } catch (const std::runtime_error&) {
    ::_exit(1);
  }
}

void expect_echo(Node& node, fi_addr_t peer, size_t size) {
  const Data sent = pattern(size, 2);
  Data got(size);
  node.receive(got.data(), size, peer);
  node.send(sent.data(), size, peer);
  node.success();
  node.success();
  REQUIRE(got == sent);
}

}  // namespace xe::test
