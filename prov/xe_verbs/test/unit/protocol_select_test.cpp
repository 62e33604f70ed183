// Tests the choice between eager and rendezvous, and that the fast and slow paths both follow it.
#include "rdm/protocol_select.hpp"

#include "fake_transport.hpp"

using namespace xe;
using namespace xe::rdm;
using namespace xe::test;
using wire::kEagerLimit;
using wire::kInjectLimit;

namespace {

constexpr EagerLimits kAmple{.credit = kMiB, .max_host_size = 32 * kKiB};
constexpr EagerLimits kNoCredit{.credit = 0, .max_host_size = 32 * kKiB};
constexpr bool kHost = true;
constexpr bool kDevice = false;

bool is_eager(Traffic traffic, size_t size, bool on_host, uint64_t flags, EagerLimits limits) {
  return select_protocol(traffic, size, on_host, flags, limits) == Protocol::eager;
}

}  // namespace

Test(protocol_select, host_and_device_memory_have_their_own_size_limits) {
  for (const Traffic traffic : {Traffic::message, Traffic::rma}) {
    cr_expect(is_eager(traffic, 0, kHost, 0, kAmple));
    cr_expect(is_eager(traffic, kAmple.max_host_size, kHost, 0, kAmple));
    cr_expect(!is_eager(traffic, kAmple.max_host_size + 1, kHost, 0, kAmple));
    cr_expect(is_eager(traffic, kEagerLimit, kDevice, 0, kAmple));
    cr_expect(!is_eager(traffic, kEagerLimit + 1, kDevice, 0, kAmple));
  }
}

Test(protocol_select, only_messages_above_the_inject_limit_need_credit) {
  cr_expect(is_eager(Traffic::message, kInjectLimit, kHost, 0, kNoCredit));
  cr_expect(!is_eager(Traffic::message, kInjectLimit + 1, kHost, 0, kNoCredit));
  cr_expect(is_eager(Traffic::message, 1000, kHost, 0, {1000, kEagerLimit}));
  cr_expect(!is_eager(Traffic::message, 1001, kHost, 0, {1000, kEagerLimit}));
  cr_expect(is_eager(Traffic::rma, kEagerLimit, kHost, 0, kNoCredit));
}

Test(protocol_select, match_complete_needs_a_rendezvous_except_for_injects_and_rma) {
  cr_expect(!is_eager(Traffic::message, 0, kHost, FI_MATCH_COMPLETE, kAmple));
  cr_expect(is_eager(Traffic::message, 8, kHost, FI_MATCH_COMPLETE | FI_INJECT, kNoCredit));
  cr_expect(is_eager(Traffic::rma, 8, kHost, FI_MATCH_COMPLETE, kAmple));
  cr_expect(is_eager(Traffic::message, 8, kHost, FI_DELIVERY_COMPLETE, kAmple));
}

Test(protocol_select, the_fast_path_and_a_request_agree) {
  for (const size_t size :
       {size_t{0}, kInjectLimit, kInjectLimit + 1, kEagerLimit, kEagerLimit + 1}) {
    for (const uint64_t flags : {uint64_t{0}, uint64_t{FI_MATCH_COMPLETE}}) {
      for (const bool has_credit : {true, false}) {
        const Payload payload = make_payload(size);
        FakeEndpoint fake;
        if (!has_credit) fake.peer().spend_credit(fake.peer().eager_limits().credit);
        const bool eager =
            is_eager(Traffic::message, size, kHost, flags, fake.peer().eager_limits());
        cr_expect_eq(
            fake.peer().try_send_eager({.type = wire::Type::message}, payload, FI_SEND | flags),
            eager);
        fake.channel.sent.clear();
        fake.post_send(memory_of(payload), flags);
        cr_expect_eq(!(fake.take_packet(wire::Type::message).header.flags & wire::kRts), eager);
      }
    }
  }
}
