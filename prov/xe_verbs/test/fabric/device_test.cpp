// Tests messages in device memory. The simulated driver's own counts show which path they took.
#include <thread>

#include "node.hpp"

using namespace xe::test;
using ze_app::counts;
using ze_app::Gpu;
using ze_app::sim;

namespace {

constexpr Buffer::Kind kKinds[] = {Buffer::host, Buffer::host_usm, Buffer::shared_usm,
                                   Buffer::device};

void expect_transfer(Pair& pair, Buffer& to, Buffer& from, uint32_t seed) {
  from.write(pattern(from.size(), seed));
  pair.transfer(to.get(), from.get(), from.size());
  cr_expect(to.read(from.size()) == pattern(from.size(), seed), "size %zu, seed %u", from.size(),
            seed);
}

void pair_every_kind(const char* machine) {
  use_machine(std::string(machine) + " FI_XE_VERBS_CHUNK_SIZE=64k");
  const Gpu gpu;
  Pair pair;
  uint32_t seed = 0;
  for (const size_t size : {size_t{8}, size_t{257}, 8 * kKi, 8 * kKi + 1, 200 * kKi + 3}) {
    for (const Buffer::Kind from_kind : kKinds) {
      for (const Buffer::Kind to_kind : kKinds) {
        Buffer from(&gpu, from_kind, size);
        Buffer to(&gpu, to_kind, size);
        expect_transfer(pair, to, from, ++seed);
      }
    }
  }
}

// Sends between two processes. Returns the bytes that the receiver's driver saw pass through the
// host, after checking that the sender's saw the same.
uint64_t through_host(const std::string& machine, size_t size, size_t messages) {
  use_machine(machine);
  const auto play = [&](Pipe& pipe, bool sends) {
    const Gpu gpu;
    Node node;
    const fi_addr_t peer = node.meet(pipe);
    Buffer buffer(&gpu, Buffer::device, size);
    if (sends) buffer.write(pattern(size, 1));
    for (size_t i = 0; i <= messages; ++i) {
      if (i == 1) sim().reset();  // The first message also tests the path.
      if (sends) {
        node.send(buffer.get(), size, peer);
      } else {
        node.receive(buffer.get(), size, peer);
      }
      node.success();
    }
    const xe_sim_counts seen = counts();
    REQUIRE(buffer.read() == pattern(size, 1));
    REQUIRE(node.counted("staged_bytes") / (messages + 1) ==
            ze_app::bytes_through_host(seen) / messages);
    pipe.send(ze_app::bytes_through_host(seen));
    REQUIRE(pipe.receive<uint64_t>() == ze_app::bytes_through_host(seen));
    return ze_app::bytes_through_host(seen);
  };
  Child sender([&](Pipe& pipe) { play(pipe, true); });
  const uint64_t bytes = play(sender.pipe, false);
  cr_expect(sender.succeeded());
  return bytes;
}

}  // namespace

Test(device, pairs_every_kind_on_max) { pair_every_kind("XE_SIM_PROFILE=max"); }
Test(device, pairs_every_kind_on_battlemage) { pair_every_kind("XE_SIM_PROFILE=battlemage"); }
Test(device, pairs_every_kind_with_no_mapping_cma_or_credit) {
  pair_every_kind(
      "XE_SIM_PROFILE=max FI_XE_VERBS_CPU_MAPPING=0 FI_XE_VERBS_CMA=0 FI_XE_VERBS_EAGER_CREDIT=0");
}
Test(device, pairs_every_kind_with_checksums) {
  pair_every_kind("XE_SIM_PROFILE=max FI_XE_VERBS_CHECKSUM=1");
}

Test(device, moves_nothing_through_the_host_on_max) {
  cr_expect_eq(through_host("XE_SIM_PROFILE=max FI_XE_VERBS_STAGING=never", 8 * kKi + 1, 5), 0);
}
Test(device, moves_nothing_through_the_host_on_battlemage) {
  cr_expect_eq(through_host("XE_SIM_PROFILE=battlemage FI_XE_VERBS_STAGING=never", kMi + 9, 2), 0);
}
Test(device, moves_everything_through_the_host_when_forced) {
  keep_copies_on_the_gpu();
  cr_expect_eq(through_host("XE_SIM_PROFILE=max FI_XE_VERBS_STAGING=always", kMi + 9, 2),
               2 * (kMi + 9));
}

Test(device, opens_one_allocation_once_for_many_sends) {
  needs_exports();
  use_machine("XE_SIM_PROFILE=max XE_SIM_COMPLETION=eager FI_XE_VERBS_CACHE_IDLE=10m");
  const size_t messages = over_verbs() ? 1000 : 10000;
  const auto play = [&](Pipe& pipe, bool sends) {
    const Gpu gpu;
    Node node;
    const fi_addr_t peer = node.meet(pipe);
    Buffer buffer(&gpu, Buffer::device, kMi);
    for (size_t i = 0; i < messages; ++i) {
      if (sends) {
        node.send(buffer.get() + i, 9000, peer);
      } else {
        node.receive(buffer.get() + i, 9000, peer);
      }
      node.success();
      if (i == 0) sim().reset();
    }
    REQUIRE(node.counted(over_verbs() ? "registrations" : (sends ? "exports" : "imports")) == 1);
    REQUIRE(counts().exports == 0 && counts().imports == 0 && counts().queries < messages);
    REQUIRE(counts().copies == (sends || over_verbs() ? 0 : messages - 1));
  };
  Child sender([&](Pipe& pipe) { play(pipe, true); });
  play(sender.pipe, false);
  cr_expect(sender.succeeded());
}

Test(device, small_messages_launch_no_copy) {
  needs_exports();
  use_machine("XE_SIM_PROFILE=max FI_XE_VERBS_CACHE_IDLE=10m");
  const Gpu gpu;
  Pair pair;
  Buffer from(&gpu, Buffer::device, 256);
  Buffer to(&gpu, Buffer::device, 256);
  expect_transfer(pair, to, from, 1);
  sim().reset();
  for (int i = 0; i < 10; ++i) pair.transfer(to.get(), from.get(), 256);
  cr_expect(counts().copies == 0 && counts().calls <= 20, "%lu calls", counts().calls);
}

Test(device, sends_from_two_devices_and_contexts_on_a_fresh_thread_after_host_traffic) {
  use_machine("XE_SIM_PROFILE=max FI_XE_VERBS_STAGING=never");
  Child receiver([](Pipe& pipe) {
    Node node;
    node.meet(pipe);
    const Gpu gpu(1);
    for (uint32_t i = 0; i < 3; ++i) {
      Buffer buffer(&gpu, Buffer::device, 100 * kKi);
      node.receive(buffer.get(), buffer.size());
      const size_t size = node.success().len;
      REQUIRE(buffer.read(size) == pattern(size, i));
    }
  });
  Node node;
  const fi_addr_t peer = node.meet(receiver.pipe);
  node.send(pattern(64, 0).data(), 0, peer);
  node.success();
  const Gpu gpus[] = {Gpu(), Gpu(3)};
  for (uint32_t i = 0; i < 2; ++i) {
    Buffer buffer(&gpus[i], Buffer::device, 100 * kKi);
    buffer.write(pattern(buffer.size(), i + 1));
    std::thread([&] {
      MUST(fi_tsend(node.ep.get(), buffer.get(), buffer.size(), nullptr, peer, 0, nullptr));
    }).join();
    node.success();
  }
  cr_expect(receiver.succeeded());
}

Test(device, may_be_overwritten_as_soon_as_a_send_or_inject_ends) {
  use_machine("XE_SIM_PROFILE=battlemage");
  const Gpu gpu;
  Pair pair;
  for (const size_t room : {size_t{512}, 100 * kKi}) {  // Mapped, and compressed.
    for (const size_t size : {size_t{100}, size_t{500}, room}) {
      Buffer from(&gpu, Buffer::device, room);
      Buffer to(&gpu, Buffer::device, room);
      from.write(pattern(size, 7));
      pair.b.receive(to.get(), room);
      if (size == 100) {
        pair.a.post([&] { return fi_tinject(pair.a.ep.get(), from.get(), size, 0, 0); });
      } else {
        pair.a.send(from.get(), size, 0);
        pair.a.success();
      }
      gpu.fill(from.get(), 0, room);
      pair.b.success();
      cr_expect(to.read(size) == pattern(size, 7), "size %zu of %zu", size, room);
    }
  }
}

Test(device, places_concurrent_staged_messages_exactly_with_two_buffers) {
  use_machine(
      "XE_SIM_PROFILE=max FI_XE_VERBS_STAGING=always FI_XE_VERBS_CHUNKS=2 "
      "FI_XE_VERBS_CHUNK_SIZE=256k");
  const Gpu gpu;
  Pair pair;
  const size_t unit = over_verbs() ? 128 * kKi : kMi;
  std::deque<Buffer> sources;
  std::deque<Buffer> targets;
  for (uint32_t i = 0; i < 16; ++i) {
    Node& sender = i % 2 ? pair.a : pair.b;
    Buffer& source = sources.emplace_back(&gpu, Buffer::device, unit + i * unit / 16 + i);
    source.write(pattern(source.size(), i));
    sender.send(source.get(), source.size(), 0, i);
    (i % 2 ? pair.b : pair.a)
        .receive(targets.emplace_back(&gpu, Buffer::device, 3 * unit).get(), 3 * unit, 0, i);
  }
  for (int i = 0; i < 16; ++i) {
    pair.a.success();
    pair.b.success();
  }
  for (uint32_t i = 0; i < 16; ++i)
    cr_expect(targets[i].read(sources[i].size()) == pattern(sources[i].size(), i));
}

Test(device, crosses_the_boundary_of_an_allocation_split_over_tiles) {
  use_machine("XE_SIM_PROFILE=max ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE FI_XE_VERBS_STAGING=never");
  const Gpu gpu;
  Pair pair;
  Buffer from(&gpu, Buffer::device, 2 * kMi);
  Buffer to(&gpu, Buffer::device, 2 * kMi);
  expect_transfer(pair, to, from, 1);
  cr_expect_geq(pair.a.counted("device_bounce_bytes"), 2 * kMi);
}

// MPICH built with Level Zero registers for every message and closes only at the end.
Test(device, holds_nothing_for_labelled_registrations) {
  use_machine("XE_SIM_PROFILE=max FI_XE_VERBS_STAGING=never");
  const Gpu gpu;
  Pair pair;
  Buffer from(&gpu, Buffer::device, 20 * kKi);
  Buffer to(&gpu, Buffer::device, 20 * kKi);
  expect_transfer(pair, to, from, 1);
  const size_t descriptors = open_descriptors();
  const uint64_t registrations = pair.a.counted("registrations");
  std::vector<Owned<fid_mr>> regions;
  const auto descriptor_of = [&](Node& node, Buffer& buffer) {
    const iovec range{buffer.get(), buffer.size()};
    const fi_mr_attr attr{
        &range, 1, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 0, nullptr, 0, nullptr, FI_HMEM_ZE, {}};
    fid_mr* region = nullptr;
    MUST(fi_mr_regattr(node.domain.get(), &attr, 0, &region));
    return fi_mr_desc(regions.emplace_back(region).get());
  };
  from.write(pattern(from.size(), 2));
  for (int i = 0; i < (over_verbs() ? 50 : 2000); ++i) {
    MUST(fi_trecv(pair.b.ep.get(), to.get(), to.size(), descriptor_of(pair.b, to), 0, 0, 0,
                  nullptr));
    MUST(fi_tsend(pair.a.ep.get(), from.get(), from.size(), descriptor_of(pair.a, from), 0, 0,
                  nullptr));
    pair.a.success();
    pair.b.success();
  }
  cr_expect(to.read() == pattern(to.size(), 2));
  cr_expect(open_descriptors() <= descriptors && pair.a.counted("registrations") == registrations);
}

Test(device, sends_a_region_given_as_a_dmabuf) {
  use_machine("XE_SIM_PROFILE=max FI_XE_VERBS_STAGING=never");
  const Gpu gpu;
  Pair pair;
  // The layout and flag are libfabric 1.20's; the API version is what makes the provider read them.
  pair.a.fabric->api_version = FI_VERSION(1, 20);
  Buffer from(&gpu, Buffer::exportable, 64 * kKi);
  Buffer to(&gpu, Buffer::device, 32 * kKi);
  const Data data = pattern(from.size(), 3);
  from.write(data);
  const struct {
    int fd;
    uint64_t offset;
    size_t len;
    void* base_addr;
  } dmabuf{ze_app::export_fd(gpu, from.get()), 4096, to.size(), from.get()};
  const fi_mr_attr attr{reinterpret_cast<const iovec*>(&dmabuf),
                        1,
                        FI_SEND,
                        0,
                        0,
                        nullptr,
                        0,
                        nullptr,
                        FI_HMEM_ZE,
                        {}};
  fid_mr* region = nullptr;
  MUST(fi_mr_regattr(pair.a.domain.get(), &attr, uint64_t{1} << 40, &region));
  const Owned<fid_mr> owner(region);
  pair.b.receive(to.get(), to.size());
  MUST(fi_tsend(pair.a.ep.get(), from.get() + 4096, to.size(), fi_mr_desc(region), 0, 0, nullptr));
  pair.a.success();
  pair.b.success();
  cr_expect(to.read() == Data(&data[4096], &data[4096 + to.size()]));
  cr_expect_eq(fi_tsend(pair.a.ep.get(), from.get(), 8, fi_mr_desc(region), 0, 0, nullptr),
               -FI_EINVAL);
}

// Each rank sees another card as its device 0, and copies between the cards fail or lie.
Test(device, stages_or_refuses_where_peer_copies_do_not_work) {
  if (over_verbs()) cr_skip_test("peer copies are node-local");
  needs_simulator("XE_SIM_PEER");
  for (const char* fault : {"fail", "corrupt", "none"}) {
    for (const bool may_stage : {true, false}) {
      const auto play = [&](Pipe& pipe, bool sends) {
        use_machine(std::string("XE_SIM_PROFILE=max XE_SIM_PEER=") + fault + " ZE_AFFINITY_MASK=" +
                    (sends ? "0" : "2") + (may_stage ? "" : " FI_XE_VERBS_STAGING=never"));
        const Gpu gpu;
        Node node;
        const fi_addr_t peer = node.meet(pipe);
        Buffer buffer(&gpu, Buffer::device, kMi + 77);
        if (sends) {
          buffer.write(pattern(buffer.size(), 1));
          node.send(buffer.get(), buffer.size(), peer);
        } else {
          node.receive(buffer.get(), buffer.size(), peer);
        }
        const Entry entry = node.next();
        if (may_stage) {
          REQUIRE(entry.err == 0 && buffer.read() == pattern(buffer.size(), 1));
          REQUIRE(node.counted("staged_bytes") == buffer.size());
        } else {
          REQUIRE(entry.err == FI_EPERM && entry.cause.find("STAGING=never") != std::string::npos);
        }
      };
      Child sender([&](Pipe& pipe) { play(pipe, true); });
      Child receiver([&](Pipe& /*pipe*/) { play(sender.pipe, false); });
      cr_expect(receiver.succeeded() && sender.succeeded(), "%s, staging %d", fault, may_stage);
    }
  }
}
