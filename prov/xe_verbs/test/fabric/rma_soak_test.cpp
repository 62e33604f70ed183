// Closes regions while a peer writes to them.
#include <atomic>
#include <thread>

#include "remote.hpp"

using namespace xe::test;

namespace {

// The target closes and reopens one region while a peer writes to it, and to a second that stays.
// No byte may arrive after a close, and no write to the second may be lost or happen twice.
void close_under_writes(Buffer::Kind kind) {
  const size_t rounds = over_verbs() ? 12 : 150;
  constexpr size_t kUsed = 200 * kKi;
  Child target([&](Pipe& pipe) {
    std::optional<ze_app::Gpu> gpu;
    Buffer memory(kind == Buffer::host ? nullptr : &gpu.emplace(), kind, kRegionSize);
    Node node;
    node.meet(pipe);
    std::vector<std::atomic<uint8_t>> marks(kMi);
    const auto lasting = node.register_memory(marks.data(), marks.size());
    pipe.send(remote_of(lasting, marks.data()));
    size_t seen = 0;
    const auto take_marks = [&] {
      while (marks[seen].exchange(0) != 0) ++seen;
    };
    for (size_t round = 0; round < rounds; ++round) {
      auto region = node.register_memory(memory.get(), kRegionSize);
      pipe.send(remote_of(region, memory.get()));
      for (const size_t goal = seen + 4 + round % 9; seen < goal; std::this_thread::yield()) {
        take_marks();
      }
      region.reset();
      memory.write(Data(kUsed, 0x5a));
      const auto written = pipe.receive<size_t>();
      take_marks();
      REQUIRE(seen == written && memory.read(kUsed) == Data(kUsed, 0x5a));
    }
    REQUIRE(std::ranges::all_of(marks, [](const auto& mark) { return mark == 0; }));
    uint8_t last = 0;
    node.receive(&last, 1);
    node.success();
  });
  Node node;
  node.meet(target.pipe);
  const auto marks = target.pipe.receive<Remote>();
  const Data ones(kUsed, 1);
  size_t marked = 0;
  for (size_t round = 0; round < rounds; ++round) {
    const auto remote = target.pipe.receive<Remote>();
    for (bool closed = false; !closed;) {
      for (const size_t size : {size_t{8}, 3 * kKi, kUsed}) {
        write(node, ones.data(), 1, marks, marked++);
        write(node, ones.data(), size, remote);
      }
      for (int i = 0; i < 6; ++i) {
        const Entry entry = node.next();
        cr_assert(entry.err == 0 || entry.err == FI_EKEYREJECTED, "%s", entry.cause.c_str());
        closed |= entry.err != 0;
      }
    }
    target.pipe.send(marked);
  }
  node.send("", 1, 0);
  node.success();
  cr_expect(target.succeeded());
  cr_expect_gt(node.counted("direct_rma_bytes"), rounds * kUsed / 2);
}

}  // namespace

Test(soak, closes_host_regions_under_writes) { close_under_writes(Buffer::host); }
Test(soak, closes_device_regions_under_writes) {
  use_machine("XE_SIM_PROFILE=max");
  close_under_writes(Buffer::device);
}
