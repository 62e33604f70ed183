// Scenarios for what many peers cost: QPs, receive buffers and keep-alives.
#include <sys/resource.h>

#include "harness.hpp"
#include "topo/sysfs.hpp"
#include "transport/ib/channel.hpp"
#include "util/counters.hpp"

namespace xe::scenario {
namespace {

// Endpoints in a child process, each of which sends `packets` to the hub and receives as many.
class Crowd : public Child {
 public:
  Crowd(size_t size, size_t packets)
      : Child([=](Child& parent) { serve(parent, size, packets); }), addresses(size) {
    for (wire::Address& address : addresses) address = hear<wire::Address>();
  }

  std::vector<wire::Address> addresses;

 private:
  static void serve(Child& parent, size_t size, size_t packets) {
    // A low limit gives the fewest buffers. The kernel does not enforce it on root.
    const rlimit locked{64 * kKiB, 64 * kKiB};
    EXPECT(::setrlimit(RLIMIT_MEMLOCK, &locked) == 0);
    std::vector<std::unique_ptr<Node>> nodes(size);
    for (auto& node : nodes) parent.tell((node = Node::open())->address);
    const auto hub = parent.hear<wire::Address>();
    until(
        [&] {
          for (const auto& node : nodes) {
            Contact& contact = node->contact(hub);
            EXPECT(!contact.loss);
            while (contact.sent < packets && contact.try_send(8 + contact.sent % 2 * 300)) {
            }
          }
          return parent.has_news();
        },
        400s);
    for (const auto& node : nodes) {
      until([&] { return node->contact(hub).received == packets; });
    }
  }
};

void exchange(Node& hub, Crowd& crowd, size_t packets, size_t at_once) {
  for (size_t sent = 0; sent < packets; sent += at_once) {
    for (const wire::Address& address : crowd.addresses) {
      for (size_t i = 0; i < at_once; ++i) send(hub.contact(address), 8);
    }
  }
  for (const wire::Address& address : crowd.addresses) {
    until([&] { return hub.contact(address).received == packets; }, 300s);
  }
  until([&] { return hub.verbs->drained(); });
  crowd.tell('.');
  crowd.join();
}

// The hub's NIC allows fewer QPs than it has peers.
SCENARIO(many_peers, "peers", "max_qp") {
  constexpr size_t kPackets = 6;
  Crowd crowd(number_argument("peers"), kPackets);
  ::setenv("XE_SHIM_MAX_QP", text_argument("max_qp").c_str(), 1);
  ::setenv("MPI_LOCALNRANKS", "1", 1);
  const auto hub = Node::open();
  crowd.tell(hub->address);
  exchange(*hub, crowd, kPackets, 2);
  EXPECT(read_counter(Counter::connections) == crowd.addresses.size());
  EXPECT(read_counter(Counter::reconnections) > 0 && shim_count("refused_qps") == 0);
}

// A channel is closed for being idle while its packets wait behind those of others, and the hub
// polls too seldom to reach them before it stops waiting for the marker.
SCENARIO(seldom_polled) {
  const auto hub = Node::open();
  const auto flooding = Node::open();
  const auto last = Node::open();
  for (Node* peer : {flooding.get(), last.get()}) send(peer->contact(*hub), 8);
  until([&] { return hub->contacts.size() == 2 && hub->contact(*last).received == 1; });
  hub->polled = false;
  for (int i = 0; i < 400; ++i) send(flooding->contact(*hub), 8);
  send(last->contact(*hub), 8);
  until([&] { return last->verbs->drained(); });
  static_cast<ib::Channel*>(hub->contact(*last).channel)->suspend_idle();
  for (int polls = 0; polls < 7; ++polls, poll_for(1100ms)) hub->verbs->poll();
  hub->polled = true;
  until([&] { return hub->contact(*last).received == 2; }, 10s);
}

// All send to a hub that is not polling. Soft-RoCE counts its receiver-not-ready NAKs.
SCENARIO(incast, "senders", "not_ready") {
  constexpr size_t kPackets = 50;
  const auto naks = [] {
    return std::stoull(
        topo::read_text("/sys/class/infiniband/rxe0/ports/1/hw_counters/send_rnr_err"));
  };
  const auto before = naks();
  Crowd crowd(number_argument("senders"), kPackets);
  const auto hub = Node::open();
  hub->polled = false;
  crowd.tell(hub->address);
  until([&] { return read_counter(Counter::connections) == crowd.addresses.size(); });
  poll_for(2s);
  hub->polled = true;
  exchange(*hub, crowd, kPackets, kPackets);
  EXPECT((naks() > before) == (text_argument("not_ready") == "yes"));
}

// Only a peer that is both silent and awaited gets a keep-alive.
SCENARIO(keepalives) {
  const auto hub = Node::open();
  const auto talking = Node::open();
  const auto silent = Node::open();
  for (Node* peer : {talking.get(), silent.get()}) {
    send(peer->contact(*hub), 8);
    peer->contact(*hub).awaited = transport::Awaited::nothing;
  }
  until([&] { return hub->contacts.size() == 2; });
  hub->contact(*silent).awaited = transport::Awaited::nothing;
  const auto talk_until = [&](const std::function<bool()>& is_over) {
    for (; !is_over(); poll_for(300ms)) send(talking->contact(*hub), 8);
  };
  auto end = Clock::now() + 8s;
  talk_until([&] { return Clock::now() > end; });
  EXPECT(shim_count("reads") == 0);
  hub->contact(*silent).awaited = transport::Awaited::message;
  end = Clock::now() + 20s;
  talk_until([&] { return shim_count("reads") != 0 || Clock::now() > end; });
  EXPECT(shim_count("reads") == 1);
}

}  // namespace
}  // namespace xe::scenario
