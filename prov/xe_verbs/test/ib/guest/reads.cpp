// Scenarios for RDMA reads and registration, with host and device memory.
#include <sys/mman.h>
#include <sys/shm.h>

#include <algorithm>
#include <cstdio>

#include "gpu/query_pointer.hpp"
#include "harness.hpp"
#include "transport/ib/nic.hpp"
#include "transport/ib/ports.hpp"
#include "util/counters.hpp"
#include "util/mapping.hpp"
#include "ze_app.hpp"

namespace xe::scenario {
namespace {

struct Pair {
  // An extra rail is offered at the first large read, and used once a later one has seen it work.
  void open_rails(const gpu::Span& into, const gpu::Span& from) {
    until([&] { return must(move(into, from)), shim_count("read_bytes_1") > 1; });
  }

  // Reads `from` into `into`, under a grant that lasts for this one read.
  Status move(const gpu::Span& into, const gpu::Span& from, uint64_t offset = 0) {
    const auto grant = to_reader.channel->grant_read(from);
    if (!grant) return fail(grant);
    return read(to_owner, grant->buffer, offset, into);
  }

  std::unique_ptr<Node> owner = Node::open();
  std::unique_ptr<Node> reader = Node::open();
  Contact& to_reader = owner->contact(*reader);
  Contact& to_owner = reader->contact(*owner);
};

gpu::Span span_of(const std::vector<std::byte>& bytes) {
  return gpu::host_span(bytes.data(), bytes.size());
}

gpu::Span span_of(const Mapping& mapping) { return gpu::host_span(mapping.data(), mapping.size()); }

bool same(const gpu::Span& a, const gpu::Span& b) {
  return a.size == b.size && std::memcmp(a.address, b.address, a.size) == 0;
}

SCENARIO(host_reads) {
  Pair pair;
  const auto source = pattern(kMiB + 5000, 1);
  uint64_t total = 0;
  for (const size_t size : {size_t{1}, size_t{4097}, 128 * kKiB + 1, source.size() - 7}) {
    const std::vector<std::byte> guarded(size + 2, std::byte{0x5a});
    must(pair.move(span_of(guarded).part(1, size), span_of(source), 7));
    EXPECT(same(span_of(guarded).part(1, size), span_of(source).part(7, size)));
    EXPECT(guarded.front() == std::byte{0x5a} && guarded.back() == std::byte{0x5a});
    total += size;
  }
  EXPECT(read_counter(Counter::rdma_bytes) == total);
  EXPECT(read_counter(Counter::device_rdma_bytes) == 0 && shim_count("loopback_reads") == 0);

  // Start more reads than a send queue holds, with packets among them.
  constexpr size_t kEach = 100;
  const auto grant = must(pair.to_reader.channel->grant_read(span_of(source)));
  std::deque<Outcome> outcomes(300);
  const std::vector<std::byte> landed(outcomes.size() * kEach);
  for (size_t i = 0; i < outcomes.size(); ++i) {
    const auto start = pair.to_owner.channel->read(
        grant.buffer, i * kEach, span_of(landed).part(i * kEach, kEach), outcomes[i]);
    EXPECT(start.outcome == transport::ReadStart::started);
    pair.to_owner.try_send(8);
  }
  until([&] { return outcomes.back().status && pair.to_reader.received == pair.to_owner.sent; });
  for (const Outcome& outcome : outcomes) EXPECT(outcome.status && *outcome.status);
  EXPECT(same(span_of(landed), span_of(source).part(0, landed.size())));

  static const std::array<std::byte, 64> kConstant{std::byte{1}, std::byte{2}};
  const gpu::Span read_only = gpu::host_span(kConstant.data(), kConstant.size());
  must(pair.move(span_of(landed).part(0, read_only.size), read_only));
  EXPECT(same(span_of(landed).part(0, read_only.size), read_only));
  EXPECT(!pair.move(read_only, span_of(source)) && !pair.to_owner.loss);
  EXPECT(shim_count("remote_write_keys") == 0);
}

// The NIC reads the pages that are there now, not those that were registered.
SCENARIO(remapped) {
  constexpr size_t kSize = 16 * kKiB;
  constexpr int kFixed = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
  Pair pair;
  const Mapping source = must(Mapping::anonymous(kSize));
  const Mapping landed = must(Mapping::anonymous(kSize));
  uint64_t seed = 0;
  const auto exchange = [&] {
    std::memcpy(source.data(), pattern(kSize, ++seed).data(), kSize);
    must(pair.move(span_of(landed), span_of(source)));
    EXPECT(same(span_of(landed), span_of(pattern(kSize, seed))));
  };
  for (int i = 0; i < 20; ++i) exchange();
  EXPECT(read_counter(Counter::registrations) <= 2);
  for (std::byte* pages : {source.data(), landed.data()}) {
    ::madvise(pages, 4 * kKiB, MADV_DONTNEED);
    exchange();
    ::munmap(pages, kSize);
    EXPECT(::mmap(pages, kSize, PROT_READ | PROT_WRITE, kFixed, -1, 0) == pages);
    exchange();
    const int segment = ::shmget(IPC_PRIVATE, kSize, 0600);
    EXPECT(::shmat(segment, pages, SHM_REMAP) == pages);
    ::shmctl(segment, IPC_RMID, nullptr);
    exchange();
    EXPECT(::mmap(pages, kSize, PROT_READ | PROT_WRITE, kFixed, -1, 0) == pages);
    exchange();
    const Mapping elsewhere = must(Mapping::anonymous(kSize));
    EXPECT(::mremap(pages, kSize, kSize, MREMAP_MAYMOVE | MREMAP_FIXED, elsewhere.data()) !=
           MAP_FAILED);
    EXPECT(::mmap(pages, kSize, PROT_READ | PROT_WRITE, kFixed, -1, 0) == pages);
    exchange();
  }
  Child child([&](Child& parent) {
    Pair own;
    std::memset(source.data(), 7, kSize);
    must(own.move(span_of(landed), span_of(source)));
    EXPECT(same(span_of(landed), span_of(source)));
    parent.hear<char>();
  });
  exchange();
  child.tell('.');
  child.join();
  exchange();
}

// Run with a short FI_XE_VERBS_CACHE_IDLE.
SCENARIO(expiry) {
  Pair pair;
  const Mapping memory = must(Mapping::anonymous(kMiB));
  const uint64_t before = shim_count("ibv_dereg_mr");
  auto grant = must(pair.to_reader.channel->grant_read(span_of(memory)));
  poll_for(500ms);
  EXPECT(shim_count("ibv_dereg_mr") == before);
  grant = {};
  until([&] { return shim_count("ibv_dereg_mr") == before + 1; });
}

// Run as an ordinary user with 8 MiB of locked memory.
SCENARIO(locked_memory) {
  Pair pair;
  const Pair more;
  const Mapping memory = must(Mapping::anonymous(16 * kMiB));
  const auto refused = pair.to_reader.channel->grant_read(span_of(memory));
  EXPECT(!refused && mentions(refused.error(), "ulimit -l"));
  // Together far more than the limit: idle registrations must make way.
  for (size_t at = 0; at < memory.size(); at += kMiB) {
    must(pair.to_reader.channel->grant_read(span_of(memory).part(at, kMiB)));
  }
  const auto source = pattern(64 * kKiB, 3);
  must(pair.move(span_of(memory).part(0, source.size()), span_of(source)));
  EXPECT(same(span_of(memory).part(0, source.size()), span_of(source)));
  std::vector<std::unique_ptr<Node>> nodes;
  for (auto node = Node::try_open(); node || !mentions(node.error(), "ulimit -l");
       node = Node::try_open()) {
    nodes.push_back(must(std::move(node)));
  }
  std::printf("%zu endpoints fit\n", nodes.size() + 4);
  EXPECT(!nodes.empty());
}

// Run as an ordinary user with 8 MiB of locked memory, on a NIC whose connections lock some.
SCENARIO(connections_beside_transfers) {
  constexpr size_t kEach = 16 * kKiB;
  Pair pair;
  const auto first = Node::open();
  const auto second = Node::open();
  const auto connected = [](Node& from, Node& to) {
    send(from.contact(to), 8);
    until([&] { return to.contact(from).received == 1; });
  };
  connected(*pair.owner, *pair.reader);
  const Mapping memory = must(Mapping::anonymous(8 * kMiB));
  std::vector<transport::ReadGrant> transfers;
  while (auto grant = pair.to_reader.channel->grant_read(
             span_of(memory).part(transfers.size() * kEach, kEach))) {
    transfers.push_back(*grant);
  }
  EXPECT(transfers.size() * kEach == memory.size() / 2);
  connected(*first, *pair.owner);

  // With the other half locked too, both the active and the passive side wait for the grants to
  // end.
  ib::Nic& nic = *must(ib::Nic::open(must(ib::choose_ports()).front().device));
  std::vector<ib::PinnedMemory> rest;
  Child caller([&](Child& parent) {
    const auto node = Node::open();
    parent.tell('.');
    send(node->contact(parent.hear<wire::Address>()), 8);
    parent.hear<char>();
  });
  caller.hear<char>();
  while (auto pinned = nic.allocate(kEach)) rest.push_back(std::move(*pinned));
  caller.tell(first->address);
  Contact& waiting = second->contact(*pair.owner);
  poll_for(500ms);
  EXPECT(!waiting.loss && !waiting.try_send(8) && first->contacts.size() == 1);
  transfers.clear();
  connected(*second, *pair.owner);
  until([&] { return first->contacts.size() == 2; });
  caller.tell('.');
  caller.join();
}

// Run with two NICs.
SCENARIO(rails) {
  Pair pair;
  const auto source = pattern(kMiB, 1);
  std::vector<std::byte> landed(source.size());
  must(pair.move(span_of(landed).part(0, 64 * kKiB), span_of(source)));
  const uint64_t qps = shim_count("ibv_create_qp");
  pair.open_rails(span_of(landed), span_of(source));
  EXPECT(shim_count("ibv_create_qp") == qps + 2);
  const uint64_t before = shim_count("read_bytes_1");
  must(pair.move(span_of(landed), span_of(source)));
  EXPECT(landed == source);
  must(pair.move(span_of(landed).part(0, 64 * kKiB), span_of(source)));
  EXPECT(shim_count("read_bytes_1") == before + source.size() / 2);

  // A wrong key breaks the second rail, whose share then comes over the first.
  auto grant = must(pair.to_reader.channel->grant_read(span_of(source)));
  grant.buffer.access[8] ^= std::byte{1};
  for (int round = 0; round < 2; ++round) {
    std::fill(landed.begin(), landed.end(), std::byte{});
    must(read(pair.to_owner, grant.buffer, 0, span_of(landed)));
    EXPECT(landed == source && shim_count("read_bytes_1") == before + source.size());
  }
}

SCENARIO(bad_remote_buffers) {
  Pair pair;
  const auto source = pattern(4 * kKiB, 1);
  const std::vector<std::byte> landed(source.size());
  const auto grant = must(pair.to_reader.channel->grant_read(span_of(source)));
  const auto read_damaged = [&](const std::function<void(wire::RemoteBuffer&)>& damage) {
    wire::RemoteBuffer remote = grant.buffer;
    damage(remote);
    return read(pair.to_owner, remote, 0, span_of(landed)).error();
  };
  EXPECT(
      mentions(read_damaged([](auto& remote) { remote.access[0] = std::byte{0}; }), "malformed"));
  EXPECT(
      mentions(read_damaged([](auto& remote) { remote.access[0] = std::byte{5}; }), "malformed"));
  EXPECT(mentions(read_damaged([](auto& remote) { remote.address = UINT64_MAX; }), "malformed"));
  EXPECT(!pair.to_owner.loss);
  EXPECT(mentions(read_damaged([](auto& remote) { remote.address += kGiB; }), "remote access"));
  until([&] { return pair.to_owner.loss && pair.to_reader.loss; });
  EXPECT(landed == std::vector<std::byte>(source.size()));
}

SCENARIO(device, "rails") {
  constexpr size_t kSize = 256 * kKiB;
  const size_t rails = number_argument("rails");
  const ze_app::Gpu gpu;
  const auto source = gpu.alloc(kSize + 100, ze_app::Kind::exportable);
  const auto landed = gpu.alloc(kSize, ze_app::Kind::exportable);
  const auto bytes = pattern(kSize, 0);
  gpu.upload(source.get() + 100, bytes);
  const gpu::Span from = must(gpu::query_pointer(source.get() + 100, kSize));
  const gpu::Span into = must(gpu::query_pointer(landed.get(), kSize));
  Pair pair;
  ze_app::sim().reset();
  must(pair.move(into, from));
  if (rails > 1) pair.open_rails(into, from);
  const uint64_t flushes_before = shim_count("loopback_reads");
  const uint64_t bytes_before = read_counter(Counter::device_rdma_bytes);
  must(pair.move(into, from));
  EXPECT(shim_count("loopback_reads") == flushes_before + rails);
  for (int i = 0; i < 20; ++i) must(pair.move(into.part(i, 1), from, i));
  EXPECT(shim_count("loopback_reads") == flushes_before + rails + 20);
  EXPECT(read_counter(Counter::registrations) == 2 * rails);
  EXPECT(read_counter(Counter::device_rdma_bytes) == bytes_before + kSize + 20);

  Outcome outcome;
  must(pair.to_reader.channel->send_zcopy({.data = 5000}, from.part(0, 5000), outcome));
  until([&] { return outcome.status && pair.to_owner.received == 1; });
  EXPECT(outcome.status && *outcome.status);
  EXPECT(gpu.download<std::byte>(landed.get(), kSize) == bytes);

  // A flush that cannot be posted fails its read, and only that.
  shim_fail("ibv_post_send:2");
  until([&] { return !pair.move(into.part(0, 1), from); });
  must(pair.move(into.part(0, 1), from));

  // Nor does a read wait for ever for the flush of a NIC that has failed.
  const auto grant = must(pair.to_reader.channel->grant_read(from));
  const uint64_t flushes = shim_count("loopback_reads");
  Outcome unflushed;
  pair.to_owner.channel->read(grant.buffer, 0, into.part(0, 1), unflushed);
  until([&] { return shim_count("loopback_reads") > flushes; });
  shim_fail("ibv_poll_cq:1+");
  until([&] { return unflushed.status.has_value(); });
  EXPECT(mentions(unflushed.status->error(), "ibv_poll_cq"));
  shim_fail("");
}

// Runs each `after` as a command, and then prints whether a new device allocation can be
// registered.
SCENARIO(gate, "after") {
  const ze_app::Gpu gpu;
  Pair pair;
  std::vector<ze_app::Memory> kept;
  for (const std::string& command : list_argument("after")) {
    EXPECT(std::system(command.c_str()) == 0);
    kept.push_back(gpu.alloc(kMiB, ze_app::Kind::exportable));
    const auto grant =
        pair.to_reader.channel->grant_read(must(gpu::query_pointer(kept.back().get(), kMiB)));
    std::printf("%s\n", grant ? "direct" : grant.error().cause.c_str());
  }
}

// Prints whether a dma-buf that Level Zero did not allocate can be registered.
SCENARIO(foreign_dmabuf) {
  Pair pair;
  const UniqueFd fd(::memfd_create("foreign", 0));
  EXPECT(::ftruncate(fd.get(), kMiB) == 0);
  const auto grant =
      pair.to_reader.channel->grant_read(must(gpu::adopt_dmabuf(fd.get(), nullptr, 0, kMiB)));
  std::printf("%s\n", grant ? "direct" : grant.error().cause.c_str());
}

}  // namespace
}  // namespace xe::scenario
