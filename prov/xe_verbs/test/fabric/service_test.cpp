// Tests the service thread, which answers for a process that does not poll.
#include <cstring>
#include <thread>

#include "remote.hpp"

using namespace xe::test;

Test(service, serves_atomics_and_software_rma_while_the_target_computes) {
  use_machine("XE_SIM_PROFILE=max");
  const Options unbacked{
      .hints = [](fi_info& hints) { hints.domain_attr->mr_mode = FI_MR_VIRT_ADDR; },
      .wait = FI_WAIT_UNSPEC};
  Child on_host = start_passive_target(Buffer::host, unbacked);
  Child on_device = start_passive_target(Buffer::device, unbacked);
  for (Child* target : {&on_host, &on_device}) {
    Node node(unbacked);
    node.meet(target->pipe);
    const auto remote = target->pipe.receive<Remote>();
    for (int64_t i = 0; i < 20; ++i) {
      const int64_t one = 1;
      int64_t before = -1;
      node.post([&] {
        return fi_fetch_atomic(node.ep.get(), &one, 1, nullptr, &before, nullptr, 0, remote.address,
                               remote.key, FI_INT64, FI_SUM, nullptr);
      });
      // An initiator that sleeps must wake the target too.
      fi_cq_tagged_entry entry{};
      if (i % 2 == 0) {
        node.success();
      } else if (node.entries.empty()) {
        cr_assert_eq(fi_cq_sread(node.cq.get(), &entry, 1, nullptr, 60000), 1);
      }
      node.entries.clear();
      cr_assert_eq(before, i);
      // The service thread goes back to sleep meanwhile.
      if (i < 4) std::this_thread::sleep_for(std::chrono::milliseconds(60));
    }
    const Data data = pattern(kMi, kMi);
    const uint64_t earlier = node.counted("software_rma_bytes");
    write(node, data.data(), kMi, remote);
    node.success();
    cr_expect_eq(node.counted("software_rma_bytes") - earlier, kMi);
    target->pipe.send(kMi);
    cr_expect(target->succeeded());
  }
}

// The write needs a connection, a grant and then a notice, all after the call has returned.
Test(service, delivers_an_inject_whose_initiator_never_polls) {
  Child initiator([](Pipe& pipe) {
    const Node node;
    node.meet(pipe);
    const auto remote = pipe.receive<Remote>();
    MUST(fi_inject_writedata(node.ep.get(), "abc", 4, 5, 0, remote.address, remote.key));
    pipe.receive<bool>();
  });
  Node node;
  std::array<char, 4> target{};
  const auto region = node.register_memory(&target, sizeof target);
  node.meet(initiator.pipe);
  initiator.pipe.send(remote_of(region, &target));
  cr_expect_eq(node.success().data, 5);
  cr_expect_str_eq(target.data(), "abc");
  initiator.pipe.send(true);
  cr_expect(initiator.succeeded());
}

// There are more notices than the channel holds, and the target polls only at the end.
Test(service, delivers_every_notice_of_an_initiator_that_closes) {
  const size_t writes = over_verbs() ? 600 : 3000;
  Child target([&](Pipe& pipe) {
    Node node;
    uint8_t byte = 0;
    const auto region = node.register_memory(&byte, 1);
    node.meet(pipe);
    node.receive(&byte, 1);
    pipe.send(remote_of(region, &byte));
    pipe.receive<bool>();
    for (size_t i = 0; i < writes; ++i) REQUIRE(node.success().flags & FI_REMOTE_CQ_DATA);
    REQUIRE(node.success().flags & FI_RECV);
  });
  {
    Node node;
    node.meet(target.pipe);
    const auto remote = target.pipe.receive<Remote>();
    for (size_t i = 0; i < writes; ++i) write(node, "", 1, remote, 0, FI_REMOTE_CQ_DATA);
    for (size_t i = 0; i < writes; ++i) node.success();
    node.send("", 1, 0);
    node.success();
  }
  target.pipe.send(true);
  cr_expect(target.succeeded());
}
