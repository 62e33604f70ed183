// Scenarios for connections and packets in which nothing fails.
#include <rdma/fabric.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstdio>

#include "harness.hpp"
#include "topo/sysfs.hpp"
#include "transport/ib/ports.hpp"
#include "util/counters.hpp"

namespace xe::scenario {
namespace {

std::vector<std::unique_ptr<Node>> open_many(size_t count) {
  std::vector<std::unique_ptr<Node>> nodes(count);
  for (auto& node : nodes) node = Node::open();
  return nodes;
}

// Sends every size near a boundary in both directions, and more packets than any queue holds.
SCENARIO(packets) {
  const auto a = Node::open();
  const auto b = Node::open();
  Contact& forth = a->contact(*b);
  EXPECT(forth.channel->payload_limit() >= wire::kMinPayloadLimit);
  send(forth, 0);
  until([&] { return !b->contacts.empty(); });
  Contact& back = b->contact(*a);
  for (size_t size = 0; size <= 240; ++size) {
    send(forth, size);
    if (size % 8 == 0) send(back, size);
  }
  for (const size_t size : {size_t{1000}, wire::kEagerLimit, forth.channel->payload_limit()}) {
    send(forth, size);
    send(back, size);
  }
  until([&] { return a->verbs->drained() && b->verbs->drained(); });
  until([&] { return back.received == forth.sent && forth.received == back.sent; });
  EXPECT(read_counter(Counter::connections) == 2);
  EXPECT(read_counter(Counter::registrations) == 0);
  EXPECT(shim_count("remote_write_keys") == 0);
}

SCENARIO(work_requests) {
  constexpr size_t kPackets = 320;
  const auto a = Node::open();
  const auto b = Node::open();
  Contact& forth = a->contact(*b);
  for (size_t i = 0; i < kPackets; ++i) send(forth, 8);
  until([&] { return b->contact(*a).received == kPackets; });
  EXPECT(shim_count("sends") == kPackets);
  EXPECT(shim_count("inline_sends") == kPackets);
  EXPECT(shim_count("signalled_sends") <= kPackets / 16);
  EXPECT(shim_count("ibv_post_srq_recv") <= kPackets / 8);
}

// Every endpoint connects to every endpoint, itself included, at the same time.
SCENARIO(all_to_all, "endpoints") {
  const auto nodes = open_many(number_argument("endpoints"));
  for (const auto& from : nodes) {
    for (const auto& to : nodes) from->contact(*to);
  }
  for (const auto& node : nodes) {
    for (auto& entry : node->contacts) {
      until([&] { return entry.second.loss || entry.second.try_send(300); }, 800s);
      EXPECT(!entry.second.loss);
    }
  }
  for (const auto& node : nodes) {
    for (const auto& entry : node->contacts) until([&] { return entry.second.received == 1; });
  }
  EXPECT(read_counter(Counter::connections) == nodes.size() * nodes.size());
}

// The peer does not poll. Its async thread completes the handshake, and the packet waits in its CQ.
SCENARIO(computing_peer) {
  const auto a = Node::open();
  const auto b = Node::open();
  b->polled = false;
  Contact& forth = a->contact(*b);
  send(forth, 8);
  until([&] { return a->verbs->drained(); });
  EXPECT(b->contacts.empty());
  b->polled = true;
  until([&] { return b->contact(*a).received == 1; });
}

SCENARIO(wakeup) {
  const auto a = Node::open();
  const auto b = Node::open();
  send(a->contact(*b), 8);
  until([&] { return b->contact(*a).received == 1; });
  b->polled = false;
  // The keep-alive timer also wakes the sleeper, but too seldom to finish all the rounds in time.
  const auto deadline = Clock::now() + 30s;
  const UniqueFd event(::eventfd(0, 0));
  for (uint64_t packets = 2; packets < 20; ++packets) {
    send(a->contact(*b), 8);
    for (b->verbs->poll(); b->contact(*a).received < packets;) {
      b->wakeup.listen(event.get());
      b->verbs->arm();
      eventfd_t wakeups = 0;
      if (!b->verbs->poll()) ::eventfd_read(event.get(), &wakeups);
    }
  }
  b->wakeup.forget(event.get());
  EXPECT(Clock::now() < deadline);
}

// The argument is the number of packets before the DREQ. They may fill the receive queue that it
// needs.
SCENARIO(dreq, "packets") {
  auto a = Node::open();
  const auto b = Node::open();
  const wire::Address from = a->address;
  b->polled = false;
  const size_t packets = number_argument("packets");
  for (size_t i = 0; i < packets; ++i) send(a->contact(*b), 100);
  until([&] { return a->verbs->drained(); });
  a.reset();
  b->polled = true;
  Contact& back = b->contact(from);
  until([&] { return back.loss.has_value(); });
  EXPECT(back.lost_with(FI_ESHUTDOWN));
  EXPECT(back.received == packets);
  EXPECT(!back.try_send(8));
  EXPECT(b->verbs->drained());
}

// Closed endpoints leak neither descriptors nor MRs.
SCENARIO(reopen) {
  const auto descriptors = [] { return topo::list_directory("/proc/self/fd").size(); };
  const auto mrs = [] { return shim_count("ibv_reg_mr") - shim_count("ibv_dereg_mr"); };
  std::optional<std::pair<size_t, uint64_t>> first;
  for (int round = 0; round < 4; ++round) {
    {
      const auto nodes = open_many(2);
      send(nodes[0]->contact(*nodes[1]), 8);
    }
    const std::pair now(descriptors(), mrs());
    EXPECT(now == first.value_or(now));
    first = now;
  }
}

size_t resident_bytes() {
  size_t pages = 0;
  EXPECT(std::sscanf(topo::read_text("/proc/self/statm").c_str(), "%*s %zu", &pages) == 1);
  return pages * ::getpagesize();
}

// The driver's queues are mapped into the process, and so are part of what is measured.
SCENARIO(memory_per_peer, "peers") {
  const size_t peers = number_argument("peers");
  Child crowd([&](Child& parent) {
    const rlimit descriptors{4 * peers + 64, 4 * peers + 64};
    // A low limit gives the fewest buffers. The kernel does not enforce it on root.
    const rlimit locked{64 * kKiB, 64 * kKiB};
    EXPECT(::setrlimit(RLIMIT_NOFILE, &descriptors) == 0);
    EXPECT(::setrlimit(RLIMIT_MEMLOCK, &locked) == 0);
    const auto nodes = open_many(peers + 1);
    for (const auto& node : nodes) {
      node->polled = false;
      parent.tell(node->address);
    }
    parent.hear<char>();
  });
  std::vector<wire::Address> addresses(peers + 1);
  for (auto& address : addresses) address = crowd.hear<wire::Address>();
  const auto node = Node::open();
  size_t before = 0;
  for (const auto& address : addresses) {
    send(node->contact(address), 8);
    if (before == 0) before = resident_bytes();
  }
  until([&] { return node->verbs->drained(); });
  const size_t each = (resident_bytes() - before) / peers;
  std::printf("%zu bytes for each of %zu peers\n", each, peers);
  EXPECT(each > 4 * kKiB && each <= 32 * kKiB);
}

// Prints what an endpoint would use, or why there can be none.
SCENARIO(describe) {
  const auto node = Node::try_open();
  if (!node) {
    std::printf("%s: %s\n", node.error().code == FI_ENODEV ? "absent" : "refused",
                node.error().cause.c_str());
    return;
  }
  for (const ib::Port& port : must(ib::choose_ports())) {
    std::printf("%s %s\n", port.name().c_str(), ib::describe(port.gid).c_str());
  }
  fi_info* info = fi_allocinfo();
  info->nic = ib::describe_nic();
  fi_info* copy = fi_dupinfo(info);
  fi_freeinfo(info);
  EXPECT(copy->nic->link_attr->mtu >= 256 && copy->nic->bus_attr != nullptr);
  EXPECT(copy->nic->device_attr->name == must(ib::choose_ports()).front().device);
  EXPECT(std::strstr(fi_tostr(copy, FI_TYPE_INFO), "network_type: Ethernet") != nullptr);
  fi_freeinfo(copy);
}

}  // namespace
}  // namespace xe::scenario
