// Tests atomics of a few bytes of host memory. The first to use a page or a peer takes the general
// path, and later ones the fast paths, so each test begins with one.
#include <numeric>

#include "remote.hpp"

using namespace xe::test;

namespace {

void add(Node& node, const int64_t* operand, int64_t* before, Remote to, size_t context = 0) {
  node.post([&] {
    return fi_fetch_atomic(node.ep.get(), operand, 1, nullptr, before, nullptr, 0, to.address,
                           to.key, FI_INT64, FI_SUM, context_of(context));
  });
}

}  // namespace

Test(rma, small_atomics_of_every_kind_give_their_results_and_counts) {
  Pair pair({.before_enable = [](Node& node) {
    for (const uint64_t event : {FI_READ, FI_WRITE, FI_REMOTE_READ, FI_REMOTE_WRITE}) {
      node.add_counter(event);
    }
  }});
  fid_ep* ep = pair.a.ep.get();
  constexpr uint64_t kRounds = 3;
  for (uint64_t round = 0; round < kRounds; ++round) {
    std::array<int32_t, 5> target{1, 2, 3, 4, 5};
    const auto region = pair.b.register_memory(&target, sizeof target);
    const Remote to = remote_of(region, &target);
    const std::array<int32_t, 4> operands{10, 20, 30, 40};
    const std::array<int32_t, 4> comparands{11, 0, 33, 0};
    std::array<int32_t, 5> before{};
    pair.a.post([&] {
      return fi_atomic(ep, &operands, 4, nullptr, 0, to.address, to.key, FI_INT32, FI_SUM, &target);
    });
    const Entry added = pair.a.success();
    cr_expect(added.flags == (FI_ATOMIC | FI_WRITE) && added.op_context == &target);
    pair.a.post([&] {
      return fi_compare_atomic(ep, &operands, 4, nullptr, &comparands, nullptr, &before, nullptr, 0,
                               to.address, to.key, FI_INT32, FI_CSWAP, nullptr);
    });
    cr_expect_eq(pair.a.success().flags, FI_ATOMIC | FI_READ);
    cr_expect((before == std::array{11, 22, 33, 44, 0}));
    pair.a.post([&] {
      return fi_inject_atomic(ep, &operands, 1, 0, to.address, to.key, FI_INT32, FI_PROD);
    });
    poll_until([&] { return pair.a.traffic().pending == 0; });
    pair.a.post([&] {
      return fi_fetch_atomic(ep, nullptr, 2, nullptr, &before, nullptr, 0, to.address, to.key,
                             FI_INT32, FI_ATOMIC_READ, nullptr);
    });
    pair.a.success();
    cr_expect((before == std::array{100, 22, 33, 44, 0}));
    cr_expect((target == std::array{100, 22, 30, 44, 5}) && pair.a.entries.empty());
  }
  for (fid_cntr* counter : {pair.a.counters[0].get(), pair.a.counters[1].get(),
                            pair.b.counters[2].get(), pair.b.counters[3].get()}) {
    cr_expect_eq(fi_cntr_read(counter), 2 * kRounds);
  }
}

// They are more than the fast path has records for, and than a channel holds.
Test(rma, a_burst_of_small_atomics_keeps_its_order) {
  Pair pair;
  int64_t target = 0;
  const int64_t one = 1;
  const auto region = pair.b.register_memory(&target, sizeof target);
  std::vector<int64_t> before(3000, -1);
  for (int round = 0; round < 2; ++round) {
    target = 0;
    for (int64_t& result : before) add(pair.a, &one, &result, remote_of(region, &target));
    for (size_t i = 0; i < before.size(); ++i) pair.a.success();
    std::vector<int64_t> expected(before.size());
    std::iota(expected.begin(), expected.end(), 0);
    cr_expect(before == expected && pair.a.traffic().pending == 0);
  }
}

Test(rma, a_refused_small_atomic_changes_nothing) {
  Pair pair;
  std::array<int64_t, 2> target{};
  const int64_t one = 1;
  int64_t before = 0;
  const auto first = pair.b.register_memory(&target, sizeof target - 1);
  const auto readable = pair.b.register_memory(&target, sizeof target, FI_REMOTE_READ);
  add(pair.a, &one, &before, remote_of(first, &target));
  pair.a.success();
  before = -1;
  for (const auto& [to, code] :
       {std::pair{remote_of(first, &target[1]), FI_EACCES},
        std::pair{remote_of(readable, &target), FI_EACCES},
        std::pair{Remote{address_of(&target), ~first->key}, FI_EKEYREJECTED}}) {
    add(pair.a, &one, &before, to, 7);
    const Entry entry = pair.a.next();
    cr_expect(entry.err == code && entry.op_context == context_of(7), "%s", entry.cause.c_str());
  }
  cr_expect(target[0] == 1 && target[1] == 0 && before == -1 && pair.a.traffic().pending == 0);
}

Test(rma, small_atomics_hold_back_a_fence_and_fail_when_their_target_dies) {
  Child target = start_passive_target(Buffer::host);
  Node node;
  node.meet(target.pipe);
  const auto to = target.pipe.receive<Remote>();
  const int64_t one = 1;
  int64_t before = 0;
  add(node, &one, &before, to);
  node.success();
  write(node, &one, sizeof one, to);
  node.success();
  target.stop();
  add(node, &one, &before, to, 1);
  add(node, &one, &before, to, 2);
  // With no fence this write would complete, since it needs nothing of its target.
  write(node, &one, sizeof one, to, 0, FI_FENCE);
  settle();
  cr_expect(node.entries.empty() && node.traffic().pending == 3);
  target.kill();
  for (int i = 0; i < 3; ++i) expect_phrase(node.next().cause, "peer xe_verbs://");
  cr_expect_eq(node.traffic().pending, 0);
}
