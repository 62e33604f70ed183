// Scenarios in which peers are rejected, slow, dead or cut off, or in which verbs fail.
#include <algorithm>
#include <csignal>
#include <cstdio>

#include "harness.hpp"
#include "transport/ib/advertised_rails.hpp"
#include "transport/ib/cm_message.hpp"
#include "transport/ib/ud_qp.hpp"

namespace xe::scenario {
namespace {

constexpr auto kLossLimit = 30s;

// Runs a peer that grants a read of some memory, and then receives as many packets as its parent
// says.
void serve(Child& parent) {
  const auto node = Node::open();
  const auto memory = pattern(kMiB, 0);
  const auto grant =
      must(node->contact(*node).channel->grant_read(gpu::host_span(memory.data(), kMiB)));
  parent.tell(node->address);
  parent.tell(grant.buffer);
  const auto packets = parent.hear<uint64_t>();
  until([&] {
    return std::any_of(node->contacts.begin(), node->contacts.end(),
                       [&](const auto& entry) { return entry.second.received == packets; });
  });
}

struct Server : Child {
  Server() : Child(serve) {}

  const wire::Address address = hear<wire::Address>();
  const wire::RemoteBuffer remote = hear<wire::RemoteBuffer>();
};

Error loss_of(const Contact& contact) {
  until([&] { return contact.loss.has_value(); }, kLossLimit);
  return *contact.loss;
}

// Fills the peer's receive queue, and behind it our share of the send buffers.
void stop_and_clog(const Server& server, Contact& contact) {
  server.signal(SIGSTOP);
  until([&] { return contact.fill(300) == 0 && contact.sent > ib::buffer_counts().receive; });
  for (int idle_rounds = 0; idle_rounds < 5; poll_for(20ms))
    idle_rounds = contact.fill(300) > 0 ? 0 : idle_rounds + 1;
}

SCENARIO(unknown_endpoints) {
  const auto a = Node::open();
  const auto b = Node::open();
  wire::Address guessed = b->address;
  guessed.token ^= 1;
  EXPECT(loss_of(a->contact(guessed)).code == FI_ECONNREFUSED);
  // This is what a restart leaves: another endpoint behind the same QP number.
  wire::Address stale = b->address;
  stale.endpoint ^= 1;
  EXPECT(mentions(loss_of(a->contact(stale)), "restarted"));
  EXPECT(b->contacts.empty());
  stale.endpoint ^= 2;
  stale.queue_pair = 0;
  EXPECT(mentions(a->try_contact(stale).error(), "no RDMA NIC"));
  const auto c = Node::open();
  send(c->contact(*b), 8);
  until([&] { return b->contact(*c).received == 1; });
}

// A bare UD QP plays the next wire version. It first sends a REQ, and then rejects one.
SCENARIO(other_version) {
  const auto node = Node::open();
  ib::Rail rail;
  must(rail.start(must(ib::choose_ports()).front(), 0, 0, [] {}));
  ib::UdQp future;
  std::atomic<bool> refused{false};
  const auto speak = [&](ib::CmMessage message) {
    ++message.header.version;
    const auto to = must(future.destination(ib::advertised_rails(node->address).rails[0]));
    must(future.send(to, message.bytes()));
  };
  with_async_blocked([&] {
    must(future.start(rail, [&](const ib::UdQp::Datagram& datagram) {
      const ib::CmHeader header = ib::parse_cm_message(datagram.bytes).value().header;
      if (header.reason == ib::RejectReason::version) refused = true;
      if (header.type != ib::CmType::req) return;
      speak(ib::make_reject(header.from, header.to, ib::RejectReason::version));
    }));
    speak({{.type = ib::CmType::req, .to = ib::identity(node->address), .from = {1, 2}}, {}, {}});
  });
  until([&] { return refused.load(); });
  wire::Address address = node->address;
  address.endpoint ^= 1;
  address.queue_pair = future.qp_num();
  EXPECT(mentions(loss_of(node->contact(address)),
                  fmt::format("wire version {}", wire::kVersion + 1).c_str()));
}

SCENARIO(disconnected) {
  const auto a = Node::open();
  const auto b = Node::open();
  send(a->contact(*b), 8);
  until([&] { return b->contact(*a).received == 1; });
  // Its packets fill the receive queue, and no buffer may be lost with the channel.
  b->polled = false;
  a->contact(*b).fill(8);
  b->contact(*a).channel->disconnect({FI_EPERM, "enough"});
  EXPECT(!b->contact(*a).loss && !b->contact(*a).try_send(8));
  b->polled = true;
  EXPECT(mentions(loss_of(b->contact(*a)), "enough") && b->contact(*a).received == 1);
  EXPECT(loss_of(a->contact(*b)).code == FI_ECONNRESET);
  const auto c = Node::open();
  for (int i = 0; i < 200; ++i) send(c->contact(*b), 8);
  until([&] { return b->contact(*c).received == 200; });
}

// Run with a short FI_XE_VERBS_CONNECT_TIMEOUT.
SCENARIO(silent_peer) {
  Server server;
  server.signal(SIGSTOP);
  const auto node = Node::open();
  Contact& contact = node->contact(server.address);
  EXPECT(mentions(loss_of(contact), "FI_XE_VERBS_CONNECT_TIMEOUT"));
  EXPECT(contact.lost_with(FI_ETIMEDOUT));
}

SCENARIO(stopped_at_first_contact, "seconds") {
  Server server;
  server.signal(SIGSTOP);
  const auto node = Node::open();
  Contact& contact = node->contact(server.address);
  poll_for(std::chrono::seconds(number_argument("seconds")));
  server.signal(SIGCONT);
  send(contact, 8);
  server.tell(contact.sent);
  server.join();
}

// There are five peers: one connecting, one idle, one with packets in flight, one with reads in
// flight, and one that stays alive.
SCENARIO(killed_peers) {
  std::array<Server, 5> servers;
  const auto node = Node::open();
  servers[0].signal(SIGSTOP);
  std::vector<Contact*> contacts;
  contacts.reserve(servers.size());
  for (const Server& server : servers) contacts.push_back(&node->contact(server.address));
  for (size_t i = 1; i < servers.size(); ++i) send(*contacts[i], 8);
  until([&] { return node->verbs->drained(); });
  // Packets that a stopped peer has no room for also hold back the reads behind them.
  for (const size_t i : {2, 3}) stop_and_clog(servers[i], *contacts[i]);
  const std::vector<std::byte> landed(kMiB);
  std::deque<Outcome> reads(40);
  for (Outcome& outcome : reads) {
    const auto start = contacts[3]->channel->read(servers[3].remote, 0,
                                                  gpu::host_span(landed.data(), kMiB), outcome);
    EXPECT(start.outcome == transport::ReadStart::started);
  }
  const auto killed = Clock::now();
  for (size_t i = 0; i < 4; ++i) servers[i].signal(SIGKILL);
  EXPECT(loss_of(*contacts[0]).code == FI_ETIMEDOUT);
  for (size_t i = 1; i < 4; ++i) EXPECT(mentions(loss_of(*contacts[i]), "has died"));
  EXPECT(Clock::now() - killed < kLossLimit);
  for (const Outcome& outcome : reads) EXPECT(outcome.status);
  EXPECT(!*reads.back().status);
  send(*contacts[4], 5000);
  servers[4].tell(contacts[4]->sent);
  servers[4].join();
}

// Stops so many peers that they use up the send buffers, for longer than it takes to give up a dead
// peer. None may be lost, and a running peer must still be served.
SCENARIO(stopped_peers, "peers", "seconds") {
  std::deque<Server> servers(number_argument("peers"));
  const auto node = Node::open();
  const auto lively = Node::open();
  for (const Server& server : servers) {
    Contact& contact = node->contact(server.address);
    send(contact, 8);
    stop_and_clog(server, contact);
  }
  for (int i = 0; i < 100; ++i) send(node->contact(*lively), 300);
  until([&] { return lively->contact(*node).received == 100; });
  poll_for(std::chrono::seconds(number_argument("seconds")));
  EXPECT(!node->verbs->drained());
  for (Server& server : servers) {
    EXPECT(!node->contact(server.address).loss);
    server.signal(SIGCONT);
    server.tell(node->contact(server.address).sent);
    server.join();
  }
}

// Opens, connects, sends, reads and closes. Whatever fails must say why, and nothing may hang.
Status converse() {
  auto a = Node::try_open();
  if (!a) return fail(a);
  auto b = Node::try_open();
  if (!b) return fail(b);
  const auto forth = (*a)->try_contact((*b)->address);
  if (!forth) return fail(forth);
  Contact& contact = **forth;
  for (const size_t size : {8, 3000}) until([&] { return contact.try_send(size) || contact.loss; });
  until([&] {
    (*b)->verbs->arm();
    return contact.loss || (!(*b)->contacts.empty() && (*b)->contact(**a).received == 2);
  });
  if (contact.loss) return Failure(*contact.loss);
  const auto source = pattern(100, 1);
  const std::vector<std::byte> landed(source.size());
  const auto grant =
      (*b)->contact(**a).channel->grant_read(gpu::host_span(source.data(), source.size()));
  if (!grant) return fail(grant);
  Status status = read(contact, grant->buffer, 0, gpu::host_span(landed.data(), 100));
  EXPECT(!status || landed == source);
  return status;
}

// For each `verb`, makes its first call fail, then its second, and so on up to `max_calls`.
SCENARIO(failing_verbs, "max_calls", "verb") {
  const uint64_t max_calls = number_argument("max_calls");
  const auto verbs = list_argument("verb");
  EXPECT(!verbs.empty());
  for (const std::string& verb : verbs) {
    uint64_t call = 1;
    for (bool reached = true; reached && call <= max_calls; call += reached ? 1 : 0) {
      // Each attempt needs its own process, because a process finds and opens its devices only
      // once.
      Child child([&](Child& parent) {
        shim_fail(fmt::format("{}:{}", verb, call));
        const Status status = converse();
        shim_fail("");
        const bool failed = shim_count("failures") > 0;
        EXPECT(status || (failed && !status.error().cause.empty()));
        if (!status) must(converse());
        parent.tell(failed);
      });
      std::printf("%s:%lu\n", verb.c_str(), call);
      std::fflush(stdout);
      child.join();
      reached = child.hear<bool>();
    }
    EXPECT(call > 1);
  }
}

}  // namespace
}  // namespace xe::scenario
