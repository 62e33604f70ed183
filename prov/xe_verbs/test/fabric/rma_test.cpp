// Tests RMA and atomics, on host and device targets.
#include <complex>
#include <cstring>

#include "node.hpp"

using namespace xe::test;

namespace {

void write(Node& node, const void* from, size_t size, const void* to, uint64_t key) {
  node.post([&] {
    return fi_write(node.ep.get(), from, size, nullptr, 0, address_of(to), key, nullptr);
  });
}

void read(Node& node, void* to, size_t size, const void* from, uint64_t key) {
  node.post(
      [&] { return fi_read(node.ep.get(), to, size, nullptr, 0, address_of(from), key, nullptr); });
}

void add(Node& node, const int64_t* operands, size_t count, int64_t* before, const void* to,
         uint64_t key) {
  node.post([&] {
    return fi_fetch_atomic(node.ep.get(), operands, count, nullptr, before, nullptr, 0,
                           address_of(to), key, FI_INT64, FI_SUM, nullptr);
  });
}

void write_and_read_back(const ze_app::Gpu* gpu, Buffer::Kind kind) {
  Pair pair({.before_enable = [](Node& node) {
    node.add_counter(FI_READ | FI_WRITE);
    node.add_counter(FI_REMOTE_READ | FI_REMOTE_WRITE);
  }});
  uint64_t calls = 0;
  for (const size_t size : {size_t{0}, size_t{5}, size_t{300}, 8 * kKi, 40 * kKi, kMi + 70 * kKi}) {
    Buffer source(gpu, kind, size);
    Buffer target(gpu, kind, size + 2);
    Buffer back(gpu, kind, size);
    source.write(pattern(size, 1));
    target.write(Data(size + 2, 0xee));
    const auto region = pair.b.register_memory(target.get(), target.size());
    write(pair.a, source.get(), size, target.get() + 1, region->key);
    cr_expect_eq(pair.a.success().flags, FI_RMA | FI_WRITE);
    const Data held = target.read();
    cr_expect(held.front() == 0xee && held.back() == 0xee);
    cr_expect(Data(held.begin() + 1, held.end() - 1) == pattern(size, 1), "size %zu", size);
    read(pair.a, back.get(), size, target.get() + 1, region->key);
    cr_expect_eq(pair.a.success().flags, FI_RMA | FI_READ);
    cr_expect(back.read() == pattern(size, 1), "size %zu", size);
    calls += 2;
    cr_expect_eq(fi_cntr_wait(pair.b.counters[1].get(), calls, 60000), 0);
  }
  cr_expect_eq(fi_cntr_read(pair.a.counters[0].get()), calls);
  cr_expect_eq(fi_cntr_wait(pair.a.counters[0].get(), calls + 1, 0), -FI_ETIMEDOUT);
  cr_expect(pair.b.entries.empty());
}

// Two initiators add to overlapping elements at once; every sum must be seen exactly once.
void add_from_two_sides(const ze_app::Gpu* gpu, Buffer::Kind kind) {
  Pair pair;
  Node third;
  third.insert(pair.b.name());
  constexpr size_t kCount = 256;
  constexpr size_t kRounds = 20;
  Buffer target(gpu, kind, kCount * sizeof(int64_t));
  target.write(Data(target.size()));
  const auto region = pair.b.register_memory(target.get(), target.size());
  const std::vector<int64_t> ones(kCount, 1);
  std::vector<std::array<int64_t, kCount>> before(2 * kRounds);
  for (size_t round = 0; round < kRounds; ++round) {
    add(pair.a, ones.data(), kCount, before[2 * round].data(), target.get(), region->key);
    add(third, ones.data(), 1, before[2 * round + 1].data(), target.get(), region->key);
  }
  std::vector<int> seen(2 * kRounds);
  for (size_t i = 0; i < kRounds; ++i) {
    pair.a.success();
    third.success();
  }
  for (const auto& values : before) ++seen.at(values[0]);
  cr_expect(seen == std::vector<int>(2 * kRounds, 1));
  for (size_t round = 0; round < kRounds; ++round)
    cr_expect_eq(before[2 * round][kCount - 1], int64_t(round));
}

}  // namespace

Test(rma, writes_and_reads_host_memory_and_counts_each_call_once) {
  write_and_read_back(nullptr, Buffer::host);
}

Test(rma, writes_and_reads_device_memory) {
  use_machine("XE_SIM_PROFILE=max FI_XE_VERBS_STAGING=never");
  const ze_app::Gpu gpu;
  write_and_read_back(&gpu, Buffer::device);
  add_from_two_sides(&gpu, Buffer::device);
}

Test(rma, writes_and_reads_compressed_device_memory) {
  use_machine("XE_SIM_PROFILE=battlemage FI_XE_VERBS_STAGING=never");
  const ze_app::Gpu gpu;
  write_and_read_back(&gpu, Buffer::device);
  add_from_two_sides(&gpu, Buffer::device);
}

Test(rma, computes_atomics_in_host_memory) {
  add_from_two_sides(nullptr, Buffer::host);
  Pair pair;
  std::array<double, 2> target{1.5, 4};
  const auto region = pair.b.register_memory(&target, sizeof target);
  const std::array<double, 2> swap{7, 8};
  const std::array<double, 2> compare{1.5, 5};
  std::array<double, 2> before{};
  pair.a.post([&] {
    return fi_compare_atomic(pair.a.ep.get(), &swap, 2, nullptr, &compare, nullptr, &before,
                             nullptr, 0, address_of(&target), region->key, FI_DOUBLE, FI_CSWAP,
                             nullptr);
  });
  cr_expect_eq(pair.a.success().flags, FI_ATOMIC | FI_READ);
  cr_expect(before[0] == 1.5 && before[1] == 4 && target[0] == 7 && target[1] == 4);

  const std::complex<double> i(0, 1);
  pair.a.post([&] {
    return fi_inject_atomic(pair.a.ep.get(), &i, 1, 0, address_of(&target), region->key,
                            FI_DOUBLE_COMPLEX, FI_PROD);
  });
  poll_until([&] { return pair.a.traffic().pending == 0; });
  cr_expect(target[0] == -4 && target[1] == 7 && pair.a.entries.empty());

  size_t count = 0;
  cr_expect_eq(fi_atomicvalid(pair.a.ep.get(), FI_FLOAT, FI_BXOR, &count), -FI_EOPNOTSUPP);
  cr_expect(fi_compare_atomicvalid(pair.a.ep.get(), FI_INT32, FI_MSWAP, &count) == 0 &&
            count == 1024);
}

Test(rma, refuses_a_wrong_key_range_or_right_and_carries_on) {
  Pair pair;
  const Data original = pattern(200 * kKi, 2);
  Data target = original;
  Data local(target.size());
  auto whole = pair.b.register_memory(target.data() + 8, target.size() - 16);
  const auto readable = pair.b.register_memory(target.data(), target.size(), FI_REMOTE_READ);
  const auto writable = pair.b.register_memory(target.data(), target.size(), FI_REMOTE_WRITE);
  const auto expect_refusal = [&](int code, const char* phrase) {
    const Entry entry = pair.a.next();
    cr_expect_eq(entry.err, code);
    expect_phrase(entry.cause, phrase);
    expect_phrase(entry.cause, "peer xe_verbs://");
  };
  const int64_t one = 1;
  int64_t before = 0;
  for (const size_t size : {size_t{8}, 100 * kKi}) {
    uint8_t* past = target.data() + target.size() - 7 - size;
    write(pair.a, local.data(), size, target.data() + 8, whole->key + 1);
    expect_refusal(FI_EKEYREJECTED, "key");
    write(pair.a, local.data(), size, target.data() + 7, whole->key);
    expect_refusal(FI_EACCES, "outside the region");
    read(pair.a, local.data(), size, past, whole->key);
    expect_refusal(FI_EACCES, "outside the region");
    write(pair.a, local.data(), size, target.data(), readable->key);
    expect_refusal(FI_EACCES, "FI_REMOTE_WRITE");
    read(pair.a, local.data(), size, target.data(), writable->key);
    expect_refusal(FI_EACCES, "FI_REMOTE_READ");
  }
  add(pair.a, &one, 1, &before, target.data(), writable->key);
  expect_refusal(FI_EACCES, "FI_REMOTE_READ");
  const uint64_t closed = std::exchange(whole, nullptr)->key;
  add(pair.a, &one, 1, &before, target.data() + 8, closed);
  expect_refusal(FI_EKEYREJECTED, "key");
  cr_expect(target == original && local == Data(local.size()));
  pair.transfer(local.data(), original.data(), original.size());
  cr_expect(local == original);
}

Test(rma, stops_touching_a_region_that_is_closed_under_it) {
  set_variables("FI_XE_VERBS_CHECKSUM=1");  // Streams, so that the transfer can be caught midway.
  Pair pair;
  Data target((over_verbs() ? 4 : 64) * kMi);
  Data local = pattern(target.size(), 3);
  for (const bool writes : {true, false}) {
    auto region = pair.b.register_memory(target.data(), target.size());
    const uint64_t received = pair.b.traffic().received;
    if (writes) {
      write(pair.a, local.data(), local.size(), target.data(), region->key);
    } else {
      read(pair.a, local.data(), local.size(), target.data(), region->key);
    }
    poll_until([&] { return pair.b.traffic().received > received; });
    region.reset();
    std::fill(target.begin(), target.end(), 0x5a);
    const Entry entry = pair.a.next();
    expect_phrase(entry.cause, "closed during the access");
    cr_expect(target == Data(target.size(), 0x5a));
    cr_expect(std::search_n(local.begin(), local.end(), 8, 0x5a) == local.end());
    poll_until([&] { return pair.b.traffic().pending == 0; });
  }
}

// The remote buffer is read as soon as the reply's RTS arrives, before the ABORT that follows it.
// Only a service thread that has been quicker than the close can make the read succeed.
Test(rma, fails_a_read_whose_region_was_closed_after_the_reply) {
  Pair pair({.hints = [](fi_info& hints) { hints.domain_attr->mr_mode = FI_MR_VIRT_ADDR; }});
  const Data original = pattern(100 * kKi, 4);
  Data got(original.size());
  int failures = 0;
  for (int round = 0; round < 12; ++round) {
    const bool closes = round % 3 != 0;
    Data target = original;
    auto region = pair.b.register_memory(target.data(), target.size());
    const uint64_t received = pair.b.traffic().received;
    read(pair.a, got.data(), got.size(), target.data(), region->key);
    while (pair.b.traffic().received == received) pair.b.poll();
    for (int i = 0; i < round % 2 * 50; ++i)
      pair.b.post([&] { return fi_tinject(pair.b.ep.get(), "", 1, 0, 0); });
    if (closes) {
      region.reset();
      std::ranges::fill(target, 0);
    }
    const int error = pair.a.next().err;
    cr_expect(error == 0 ? got == original : closes && error == FI_EKEYREJECTED, "round %d", round);
    failures += error != 0;
    poll_until([&] {
      const auto traffic = pair.b.traffic();
      return traffic.pending == 0 && pair.a.traffic().received == traffic.sent;
    });
  }
  if (failures == 0) cr_skip_test("every read ended before its region was closed");
}

Test(rma, takes_offsets_and_keys_from_a_program_with_no_mr_mode) {
  Pair pair({.hints = [](fi_info& hints) { hints.domain_attr->mr_mode = 0; }});
  Data target(64);
  const auto region = pair.b.register_memory(target.data(), target.size());
  fid_mr* twin = nullptr;
  cr_expect_eq(fi_mr_reg(pair.b.domain.get(), &twin, 1, FI_REMOTE_READ, 0, 0, 0, &twin, nullptr),
               -FI_ENOKEY);
  pair.a.post([&] { return fi_inject_writedata(pair.a.ep.get(), "abc", 3, 99, 0, 10, 0); });
  const Entry entry = pair.b.success();
  cr_expect(entry.flags == (FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA) && entry.data == 99 &&
            entry.len == 3);
  cr_expect(std::memcmp(&target[10], "abc", 3) == 0);
}

// Without ordering, a small eager write would overtake a large one that goes by rendezvous.
Test(rma, keeps_order_behind_a_fence_or_when_asked_to) {
  set_variables("FI_XE_VERBS_CHECKSUM=1");
  for (const bool by_fence : {true, false}) {
    Pair pair(
        {.hints = [&](fi_info& hints) { hints.tx_attr->msg_order = by_fence ? 0 : FI_ORDER_WAW; }});
    Data target(kMi);
    const auto region = pair.b.register_memory(target.data(), target.size());
    const Data first(target.size(), 1);
    write(pair.a, first.data(), first.size(), target.data(), region->key);
    uint8_t second = 2;
    const iovec range{&second, 1};
    const fi_rma_iov last{address_of(&target.back()), 1, region->key};
    const fi_msg_rma message{&range, nullptr, 1, 0, &last, 1, nullptr, 0};
    MUST(fi_writemsg(pair.a.ep.get(), &message, by_fence ? FI_FENCE : 0));
    pair.a.success();
    pair.a.success();
    cr_expect(target.front() == 1 && target.back() == 2);
  }
}
