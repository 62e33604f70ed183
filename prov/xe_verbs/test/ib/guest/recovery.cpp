// Scenarios in which a link or a NIC fails under a connection.
#include <cstdio>

#include "gpu/query_pointer.hpp"
#include "harness.hpp"
#include "transport/ib/channel.hpp"
#include "transport/rma.hpp"
#include "util/counters.hpp"
#include "ze_app.hpp"

namespace xe::scenario {
namespace {

void run(const std::string& command) { EXPECT(std::system(command.c_str()) == 0); }

// The parent is on rxe0 and the child on rxe1, at the two ends of a cable.
enum Direction { to_child = 1, to_parent = 2, both = 3 };

// Frames that go to a wrong hardware address are lost without the sender's knowledge.
struct Outage {
  explicit Outage(int directions) {
    if (directions & to_child) run("ip neigh replace 10.0.1.1 lladdr 2:0:0:0:0:9 dev net0");
    if (directions & to_parent) run("ip neigh replace 10.0.0.1 lladdr 2:0:0:0:0:9 dev net1");
  }
  Outage(const Outage&) = delete;
  ~Outage() { (void)!std::system("ip neigh flush all nud all"); }
};

// Returns the child's contact with its parent.
Contact& meet_parent(Child& parent, std::unique_ptr<Node>& node) {
  ::setenv("MPI_LOCALRANKID", "1", 1);
  node = Node::open();
  parent.tell(node->address);
  return node->contact(parent.hear<wire::Address>());
}

Contact& meet_child(Child& child, std::unique_ptr<Node>& node) {
  node = Node::open();
  child.tell(node->address);
  return node->contact(child.hear<wire::Address>());
}

// Keeps the send queue full with packets of every kind, and the receiver checks their order.
void stream(Contact& contact, const std::function<bool()>& is_over,
            Clock::duration patience = 60s) {
  until(
      [&] {
        if (contact.loss) throw std::runtime_error(contact.loss->cause);
        constexpr std::array<size_t, 5> kSizes{8, 0, 90, 150, 3000};
        for (int i = 0; i < 20; ++i) contact.try_send(kSizes[contact.sent % kSizes.size()]);
        return is_over();
      },
      patience);
}

void stream_for(Contact& contact, Clock::duration time) {
  const auto end = Clock::now() + time;
  stream(contact, [&] { return Clock::now() >= end; });
}

void stream_until_answered(Contact& contact) {
  const uint64_t received = contact.received;
  stream(contact, [&] { return contact.received >= received + 200; });
}

SCENARIO(outages) {
  std::unique_ptr<Node> node;
  Child child([&](Child& parent) {
    Contact& contact = meet_parent(parent, node);
    stream(
        contact, [&] { return parent.has_news(); }, 100s);
    const auto sent = parent.hear<uint64_t>();
    parent.tell(contact.sent);
    until([&] { return contact.received == sent && node->verbs->drained(); });
    parent.hear<char>();
  });
  Contact& contact = meet_child(child, node);
  stream_until_answered(contact);
  for (const int directions : {to_parent, to_child, both}) {
    const uint64_t reconnections = read_counter(Counter::reconnections);
    {
      const Outage outage(directions);
      stream_for(contact, 2500ms);
    }
    stream(contact, [&] { return read_counter(Counter::reconnections) > reconnections; });
    stream_until_answered(contact);
  }
  child.tell(contact.sent);
  const auto sent = child.hear<uint64_t>();
  until([&] { return contact.received == sent && node->verbs->drained(); });
  child.tell('.');
  child.join();
}

struct Setup {
  size_t size = 0;
  std::array<std::byte, 256> bytes{};

  static Setup of(const transport::RmaSetup& made) {
    Setup setup{made.size()};
    std::ranges::copy(made, setup.bytes.begin());
    return setup;
  }
  Bytes view() const { return Bytes(bytes).first(size); }
};

// Writes straight to a child's memory during outages.
class Writer final : private transport::InjectHandler {
 public:
  static constexpr size_t kSize = 20000;

  // Writes `value` to the first `size` bytes while `directions` are cut. Returns the write's
  // status, and the last of those bytes as the child saw it then.
  std::pair<Status, char> write_during(int directions, size_t size, char value) {
    const auto region = open_region();
    std::vector<char> bytes(kSize, value);
    Outcome outcome;
    const auto write = [&](size_t offset, size_t length) {
      outcome.status.reset();
      const gpu::Span span = gpu::host_span(bytes.data(), length);
      const auto start =
          length <= transport::kMaxSmallAccess
              ? region->start_small({offset, true, false}, span.address, length, outcome)
              : region->start({offset, true, false}, span, outcome);
      EXPECT(start == transport::AccessStart::started);
    };
    // An earlier write of several packets moves the PSNs away from the request numbers.
    write(kSize, kSize);
    until([&] { return outcome.status.has_value(); });
    {
      const Outage outage(directions);
      write(0, size);
      poll_for(2500ms);
      EXPECT(!outcome.status);
    }
    until([&] { return outcome.status.has_value(); });
    child_.tell(size - 1);
    return {*outcome.status, child_.hear<char>()};
  }

  Contact& contact() { return contact_; }

 private:
  void serve(Child& parent) {
    Contact& contact = meet_parent(parent, node_);
    std::vector<char> memory(2 * kSize);
    transport::ExposedRegion region{gpu::host_span(memory.data(), memory.size()), true, true, {}};
    for (transport::RmaChannel& rma = *contact.channel->rma();;) {
      const auto offer = parent.hear<Setup>();
      until([&] { return contact.try_send(8); });
      parent.tell(Setup::of(must(rma.accept_rma(offer.view()))));
      parent.tell(must(rma.expose(region)));
      parent.tell(memory.at(parent.hear<size_t>()));
    }
  }

  std::unique_ptr<transport::RemoteRegion> open_region() {
    transport::RmaChannel& rma = *contact_.channel->rma();
    Result<transport::RmaSetup> offer;
    until([&] { return (offer = rma.offer_rma()).has_value(); });
    child_.tell(Setup::of(*offer));
    must(rma.connect_rma(child_.hear<Setup>().view()));
    return must(
        rma.open_region(child_.hear<wire::RemoteBuffer>(), transport::RmaOrdering::none, *this));
  }

  void injects_done(uint32_t, size_t) override { EXPECT(false); }
  void inject_failed(uint64_t, uint64_t, Bytes, const Error&) override { EXPECT(false); }

  std::unique_ptr<Node> node_;
  Child child_{[this](Child& parent) { serve(parent); }};
  Contact& contact_ = meet_child(child_, node_);
};

// The protocol repeats exactly the writes that fail.
SCENARIO(write_once) {
  Writer writer;
  const auto [lost_ack, first] = writer.write_during(to_parent, 8, 'a');
  EXPECT(lost_ack && first == 'a');
  const auto [lost_write, second] = writer.write_during(to_child, 8, 'b');
  EXPECT(!lost_write && second == 'a');
  const auto [lost_acks, third] = writer.write_during(to_parent, Writer::kSize, 'c');
  EXPECT(lost_acks && third == 'c' && !writer.contact().loss);
}

// Run on a NIC that does not report its PSNs.
SCENARIO(write_unknown) {
  Writer writer;
  EXPECT(!writer.write_during(to_parent, 8, 'a').first);
  EXPECT(mentions(writer.contact().loss.value(), "cannot tell whether it arrived"));
}

// Run with two NICs.
SCENARIO(fatal_nic) {
  const auto a = Node::open();
  const auto b = Node::open();
  const auto late = Node::open();
  Contact& forth = a->contact(*b);
  Contact& back = b->contact(*a);
  const auto source = pattern(300 * kKiB, 1);
  const std::vector<std::byte> landed(source.size());
  const auto grant_and_read = [&](const std::function<void()>& between) {
    const auto grant = must(back.channel->grant_read(gpu::host_span(source.data(), source.size())));
    between();
    return read(forth, grant.buffer, 0, gpu::host_span(landed.data(), landed.size()));
  };
  send(forth, 8);
  const Status stale = grant_and_read([&] {
    forth.fill(3000);
    shim_fail_device("rxe0");
    for (int i = 0; i < 300; ++i) send(i % 2 == 0 ? forth : back, i);
  });
  EXPECT(!stale && stale.error().code == transport::kInterrupted);
  EXPECT(grant_and_read([] {}) && landed == source);
  send(late->contact(*a), 8);
  until([&] {
    return back.received == forth.sent && forth.received == back.sent && a->contacts.size() == 2;
  });
  shim_fail_device("rxe1");
  until([&] { return forth.loss.has_value(); });
  EXPECT(mentions(*forth.loss, "has failed"));
}

// Run with two NICs. The second refuses the device memory that a packet was to be gathered from.
SCENARIO(gathered_packet_moves) {
  constexpr size_t kSize = 5000;
  const ze_app::Gpu gpu;
  const auto memory = gpu.alloc(kSize, ze_app::Kind::exportable);
  const auto a = Node::open();
  const auto b = Node::open();
  Contact& forth = a->contact(*b);
  Contact& back = b->contact(*a);
  // Packets that the peer has no room for keep the last one from being acknowledged.
  b->polled = false;
  for (size_t i = 0; i <= ib::buffer_counts().receive; ++i) send(forth, 8);
  gpu.upload(memory.get(), pattern(kSize, forth.sent));
  Outcome outcome;
  must(forth.channel->send_zcopy({.tag = forth.sent++, .data = kSize},
                                 must(gpu::query_pointer(memory.get(), kSize)), outcome));
  shim_fail("ibv_reg_dmabuf_mr:1+");
  shim_fail_device("rxe0");
  until([&] { return !static_cast<ib::Channel*>(forth.channel)->is_established(); });
  b->polled = true;
  until([&] { return outcome.status && back.received == forth.sent; });
  EXPECT(*outcome.status && !forth.loss && shim_count("failures") > 0);
}

// These two run on two guests. Each writes its address to `own_file`, and reads the other's from
// `peer_file`. One of them is given `cut`, a command that takes the network link down.
Contact& meet_and_cut(Node& node) {
  const auto open = [](const std::string& path, const char* mode) {
    const auto close = [](FILE* file) { std::fclose(file); };
    return std::unique_ptr<FILE, decltype(close)>(std::fopen(path.c_str(), mode));
  };
  EXPECT(std::fwrite(&node.address, sizeof node.address, 1,
                     open(text_argument("own_file"), "w").get()));
  wire::Address peer;
  until([&] {
    const auto file = open(text_argument("peer_file"), "r");
    return file && std::fread(&peer, sizeof peer, 1, file.get()) == 1;
  });
  Contact& contact = node.contact(peer);
  for (int i = 0; i < 50; ++i) send(contact, 3000);
  until([&] { return contact.received >= 50 && node.verbs->drained(); });
  for (const std::string& command : list_argument("cut")) {
    run(command);
    contact.fill(3000);
  }
  return contact;
}

// One side has packets on their way when the link goes; the other is idle.
SCENARIO(cut_link, "own_file", "peer_file", "cut") {
  const auto node = Node::open();
  const Contact& contact = meet_and_cut(*node);
  until([&] { return contact.loss.has_value(); }, 35s);
  EXPECT(mentions(*contact.loss, "link is down"));
}

SCENARIO(long_outage, "own_file", "peer_file", "cut") {
  constexpr uint64_t kPackets = 1000;
  const auto node = Node::open();
  Contact& contact = meet_and_cut(*node);
  if (list_argument("cut").empty()) poll_for(3s);
  until(
      [&] {
        if (contact.sent < kPackets) contact.try_send(contact.sent % 300);
        return contact.loss ||
               (contact.sent == kPackets && contact.received == kPackets && node->verbs->drained());
      },
      120s);
  EXPECT(contact.received == kPackets && read_counter(Counter::reconnections) > 0);
}

}  // namespace
}  // namespace xe::scenario
