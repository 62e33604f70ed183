// Tests the RMA that needs nothing of its target.
#include <dlfcn.h>

#include <cstring>
#include <optional>
#include <random>
#include <thread>

#include "remote.hpp"

using namespace xe::test;

namespace {

void access_stopped_target(const std::string& machine, Buffer::Kind target_kind) {
  use_machine(machine + " FI_XE_VERBS_STAGING=never");
  Child target = start_passive_target(target_kind);
  const ze_app::Gpu gpu;
  Node node;
  node.meet(target.pipe);
  const auto remote = target.pipe.receive<Remote>();
  uint8_t first = 1;
  read(node, &first, 1, remote);
  node.success();
  cr_expect_eq(first, 0);

  target.stop();
  uint64_t moved = 1;
  size_t last = 0;
  for (const Buffer::Kind kind : {Buffer::host, Buffer::device, Buffer::shared_usm}) {
    for (const size_t size : {size_t{8}, size_t{129}, 5 * kKi, 300 * kKi, 2 * kMi + 200 * kKi}) {
      Buffer local(&gpu, kind, size);
      local.write(pattern(size, size));
      // RMA follows messages, which a stopped target has yet to read.
      node.post([&] { return fi_tinject(node.ep.get(), "", 1, 0, 0); });
      write(node, local.get(), size, remote);
      node.success();
      local.write(Data(size));
      read(node, local.get(), size, remote);
      node.success();
      cr_expect(local.read() == pattern(size, size), "kind %d, size %zu", kind, size);
      moved += 2 * size;
      last = size;
    }
  }
  cr_expect_eq(node.counted("direct_rma_bytes"), moved);
  cr_expect_eq(node.counted("software_rma_bytes"), 0);
  target.resume();
  target.pipe.send(last);
  cr_expect(target.succeeded());
}

// Overlapping reads and writes are posted without a wait, and must act as if one at a time.
void keep_order(const ze_app::Gpu* gpu, Buffer::Kind kind, int mr_mode) {
  Pair pair({.hints = [&](fi_info& hints) {
    hints.tx_attr->msg_order = FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW;
    hints.domain_attr->mr_mode = mr_mode;
  }});
  Buffer target(gpu, kind, kRegionSize);
  Data model(400 * kKi);
  target.write(model);
  const auto region = pair.b.register_memory(target.get(), kRegionSize);
  const Remote remote = remote_of(region, target.get());
  std::mt19937 random(7);
  std::deque<std::pair<Data, Data>> buffers;  // Each access's own, and what it should then hold.
  for (uint32_t i = 0; i < 200; ++i) {
    const size_t size = 1 + random() % (i % 16 == 0 ? 300 * kKi : i % 2 == 0 ? 9000 : 100);
    const size_t offset = random() % 64;
    const auto first = model.begin() + static_cast<ptrdiff_t>(offset);
    if (random() % 3 == 0) {
      buffers.emplace_back(Data(size), Data(first, first + static_cast<ptrdiff_t>(size)));
      read(pair.a, buffers.back().first.data(), size, remote, offset);
    } else {
      buffers.emplace_back(pattern(size, i), pattern(size, i));
      write(pair.a, buffers.back().first.data(), size, remote, offset);
      std::ranges::copy(buffers.back().first, first);
    }
  }
  for (size_t i = 0; i < buffers.size(); ++i) pair.a.success();
  for (const auto& [held, expected] : buffers) cr_assert(held == expected);
  cr_expect(target.read(model.size()) == model);
}

// Reads one of the verbs shim's counts, in a guest.
uint64_t shim_count(const char* name) {
  using Count = uint64_t (*)(const char*);
  return reinterpret_cast<Count>(::dlsym(RTLD_DEFAULT, "xe_shim_count"))(name);
}

}  // namespace

Test(direct_rma, reaches_host_memory_of_a_stopped_target) {
  access_stopped_target("XE_SIM_PROFILE=max", Buffer::host);
}
Test(direct_rma, reaches_device_memory_of_a_stopped_target) {
  access_stopped_target("XE_SIM_PROFILE=max", Buffer::device);
}
Test(direct_rma, reaches_a_stopped_target_from_compressed_memory) {
  access_stopped_target("XE_SIM_PROFILE=battlemage", Buffer::exportable);
}

Test(direct_rma, keeps_every_order_when_asked_to) {
  use_machine("XE_SIM_PROFILE=max");
  const ze_app::Gpu gpu;
  for (const int mr_mode : {FI_MR_VIRT_ADDR | FI_MR_ALLOCATED, FI_MR_VIRT_ADDR}) {
    keep_order(nullptr, Buffer::host, mr_mode);
    keep_order(&gpu, Buffer::device, mr_mode);
  }
}

Test(direct_rma, reports_data_and_counts_only_after_the_bytes) {
  use_machine("XE_SIM_PROFILE=max");
  const ze_app::Gpu gpu;
  Pair pair;
  Buffer target(&gpu, Buffer::device, kRegionSize);
  const auto region = pair.b.register_memory(target.get(), kRegionSize);
  const Remote remote = remote_of(region, target.get());
  write(pair.a, "", 1, remote);
  pair.a.success();
  // The counter comes after the grant, which must then be renewed.
  fi_cntr_attr attributes{};
  fid_cntr* counter = nullptr;
  MUST(fi_cntr_open(pair.b.domain.get(), &attributes, &counter, nullptr));
  pair.b.counters.emplace_back(counter);
  MUST(fi_mr_bind(region.get(), &counter->fid, FI_REMOTE_WRITE));
  settle();  // A write that raced the revocation would be repeated in software.
  uint64_t writes = 0;
  for (const size_t size : {size_t{0}, size_t{8}, 5 * kKi, 3 * kMi}) {
    const Data data = pattern(size, size);
    write(pair.a, data.data(), size, remote, 7, FI_REMOTE_CQ_DATA);
    const Entry entry = pair.b.success();
    cr_expect(gpu.download(target.get() + 7, size) == data, "size %zu", size);
    cr_expect(entry.data == 7 && entry.len == size);
    cr_expect_eq(fi_cntr_read(counter), ++writes);
    pair.a.success();
  }
  cr_expect_eq(pair.a.counted("software_rma_bytes"), 0);
  cr_expect_eq(pair.a.traffic().sent, pair.b.traffic().received);
}

Test(direct_rma, takes_many_ranges_in_one_call) {
  for (const int mr_mode : {FI_MR_VIRT_ADDR | FI_MR_ALLOCATED, FI_MR_VIRT_ADDR}) {
    Pair pair({.hints =
                   [&](fi_info& hints) {
                     hints.caps &= ~FI_ATOMIC;
                     hints.domain_attr->mr_mode = mr_mode;
                   },
               .before_enable = [](Node& node) { node.add_counter(FI_REMOTE_WRITE); }});
    const size_t count = pair.a.info->tx_attr->rma_iov_limit;
    cr_assert_eq(count, 256);
    Data target(count * 20 * kKi);
    Data model = target;
    const auto region = pair.b.register_memory(target.data(), target.size());
    std::vector<fi_rma_iov> ranges;
    Data packed;
    for (size_t i = 0; i < count; ++i) {
      const Data piece = pattern(i % 64 == 5 ? 19 * kKi : i, i);
      ranges.push_back({address_of(&target[i * 20 * kKi]), piece.size(), region->key});
      std::ranges::copy(piece, &model[i * 20 * kKi]);
      packed.insert(packed.end(), piece.begin(), piece.end());
    }
    iovec local{packed.data(), packed.size()};
    const fi_msg_rma message{&local, nullptr, 1, 0, ranges.data(), count, nullptr, 9};
    MUST(fi_writemsg(pair.a.ep.get(), &message, FI_REMOTE_CQ_DATA));
    cr_expect_eq(pair.b.success().len, packed.size());
    cr_expect(target == model);
    pair.a.success();
    Data back(packed.size());
    local.iov_base = back.data();
    MUST(fi_readmsg(pair.a.ep.get(), &message, 0));
    pair.a.success();
    cr_expect(back == packed);
    ranges[100].key ^= 1;
    MUST(fi_readmsg(pair.a.ep.get(), &message, 0));
    cr_expect_eq(pair.a.next().err, FI_EKEYREJECTED);
    settle();
    cr_expect(pair.a.entries.empty() && pair.b.entries.empty());
    cr_expect_eq(fi_cntr_read(pair.b.counters[0].get()), 1);
  }
}

Test(direct_rma, leaves_writes_to_the_target_when_told_to) {
  set_variables("FI_XE_VERBS_REMOTE_WRITE=off");
  Pair pair;
  Data target(1000);
  const auto region = pair.b.register_memory(target.data(), target.size());
  Data local = pattern(target.size(), 1);
  write(pair.a, local.data(), 1000, remote_of(region, target.data()));
  pair.a.success();
  read(pair.a, local.data(), 10, remote_of(region, target.data()));
  pair.a.success();
  cr_expect(target == pattern(target.size(), 1) && local == target);
  cr_expect_eq(pair.a.counted("software_rma_bytes"), 1000);
  cr_expect_eq(pair.a.counted("direct_rma_bytes"), 10);
  if (over_verbs()) cr_expect_eq(shim_count("remote_write_keys"), 0);
}

Test(direct_rma, fails_when_the_target_has_died) {
  Child target = start_passive_target(Buffer::host);
  Node node;
  node.meet(target.pipe);
  const auto remote = target.pipe.receive<Remote>();
  write(node, "", 1, remote);
  node.success();
  target.kill();
  uint8_t byte = 0;
  const ssize_t posted =
      fi_read(node.ep.get(), &byte, 1, nullptr, 0, remote.address, remote.key, nullptr);
  cr_expect(posted < 0 ? posted != -FI_EAGAIN : node.next().err != 0);
}

Test(direct_rma, costs_one_work_request_a_put_and_one_doorbell_a_batch) {
  if (!over_verbs()) cr_skip_test("needs the verbs shim, in a guest");
  set_variables("XE_SHIM_SEED=1");  // With any setting, the shim watches the data path.
  Pair pair;
  std::array<uint64_t, 32> target{};
  const auto region = pair.b.register_memory(&target, sizeof target);
  const Remote remote = remote_of(region, &target);
  const auto put = [&](uint64_t value, uint64_t flags) {
    write(pair.a, &value, 8, remote, value % target.size() * 8, FI_INJECT | flags);
  };
  put(0, 0);
  pair.a.success();
  settle();
  const auto counts = [] {
    return std::array{shim_count("writes"), shim_count("ibv_post_send"), shim_count("sends")};
  };
  // Both endpoints are in this process, so these counts include the target's packets. A keep-alive
  // falls due every few seconds, so one of several tries must be free of them.
  const auto costs = [&](const std::function<void()>& work, uint64_t writes, uint64_t calls) {
    for (int tries = 0; tries < 5; ++tries) {
      const auto before = counts();
      work();
      if (counts() == std::array{before[0] + writes, before[1] + calls, before[2]}) return true;
    }
    return false;
  };
  const auto one_by_one = [&] {
    for (uint64_t i = 0; i < target.size(); ++i) {
      put(i, 0);
      pair.a.success();
    }
  };
  cr_expect(costs(one_by_one, target.size(), target.size()));
  const auto batch = [&] {
    const uint64_t value = 77;
    const iovec range{const_cast<uint64_t*>(&value), 8};
    for (size_t i = 0; i < 4; ++i) {
      const fi_rma_iov to{remote.address + 8 * i, 8, remote.key};
      const fi_msg_rma message{&range, nullptr, 1, 0, &to, 1, nullptr, 0};
      MUST(fi_writemsg(pair.a.ep.get(), &message, FI_INJECT | (i < 3 ? FI_MORE : 0)));
    }
    for (size_t i = 0; i < 4; ++i) pair.a.success();
  };
  cr_expect(costs(batch, 4, 1));
  cr_expect(target[3] == 77 && target[4] == 4 && target[31] == 31);
}

Test(direct_rma, completes_the_writes_that_a_target_saw_before_it_closed) {
  constexpr size_t kWrites = 10;
  Child target([](Pipe& pipe) {
    const Node node;
    std::array<std::atomic<uint8_t>, kWrites> bytes{};
    const auto region = node.register_memory(&bytes, sizeof bytes);
    node.meet(pipe);
    pipe.send(remote_of(region, &bytes));
    REQUIRE(eventually([&] { return bytes.back() != 0; }));
  });
  Node node;
  node.meet(target.pipe);
  const auto remote = target.pipe.receive<Remote>();
  write(node, "", 1, remote);
  node.success();
  std::this_thread::sleep_for(std::chrono::milliseconds(100));  // The service thread goes to sleep.
  for (size_t i = 0; i < kWrites; ++i) {
    MUST(fi_write(node.ep.get(), "x", 1, nullptr, 0, remote.address + i, remote.key, nullptr));
  }
  cr_expect(target.succeeded());
  for (size_t i = 0; i < kWrites; ++i) cr_expect_eq(node.next().err, 0);
}

// A burst takes the fastest path. In the last, the writes behind a failed one must be repeated.
Test(direct_rma, counts_each_of_a_burst_of_injects_once) {
  Pair pair({.before_enable = [](Node& node) { node.add_counter(FI_WRITE); }});
  fid_cntr* counter = pair.a.counters[0].get();
  std::array<uint64_t, 100> target{};
  uint64_t other = 0;
  const auto region = pair.b.register_memory(&target, sizeof target);
  auto closing = pair.b.register_memory(&other, sizeof other);
  const Remote closed = remote_of(closing, &other);
  const auto inject = [&](uint64_t value, Remote to) {
    MUST(fi_inject_write(pair.a.ep.get(), &value, sizeof value, 0, to.address, to.key));
  };
  uint64_t writes = 0;
  for (uint64_t round = 1; round <= 3; ++round) {
    if (round == 3) {
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      closing.reset();
    }
    for (uint64_t i = 0; i < target.size(); ++i) {
      if (i == 10) inject(round, closed);
      inject(1000 * round + i, remote_of(region, &target[i]));
    }
    writes += target.size() + (round < 3 ? 1 : 0);
    poll_until([&] { return pair.a.traffic().pending == 0; });
    cr_expect_eq(fi_cntr_read(counter), writes);
    for (uint64_t i = 0; i < target.size(); ++i) cr_assert_eq(target[i], 1000 * round + i);
  }
  cr_expect(pair.a.next().err == FI_EKEYREJECTED && pair.a.entries.empty() && other == 2);
}

// On two rails the parts fail in another order than they were posted in.
Test(direct_rma, fails_a_call_of_several_ranges_on_a_closed_region) {
  Pair pair;
  Data target(kMi);
  Data local(256 * kKi + 8);
  auto region = pair.b.register_memory(target.data(), target.size());
  const Remote remote = remote_of(region, target.data());
  const std::array<fi_rma_iov, 2> ranges{
      {{remote.address, 256 * kKi, remote.key}, {remote.address + 512 * kKi, 8, remote.key}}};
  const iovec range{local.data(), local.size()};
  const fi_msg_rma message{&range, nullptr, 1, 0, ranges.data(), ranges.size(), nullptr, 0};
  MUST(fi_writemsg(pair.a.ep.get(), &message, 0));
  pair.a.success();
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  region.reset();
  MUST(fi_writemsg(pair.a.ep.get(), &message, 0));
  cr_expect_eq(pair.a.next().err, FI_EKEYREJECTED);
  pair.transfer(target.data(), local.data(), 8);
}
