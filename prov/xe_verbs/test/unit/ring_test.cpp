// Tests of the shared-memory transport's rings, alone and as a pair that shares a fastbox.
#include "transport/shm/ring.hpp"

#include <criterion/criterion.h>
#include <sys/stat.h>

#include <algorithm>
#include <deque>
#include <random>
#include <thread>

using namespace xe;

namespace {

using Payload = std::vector<std::byte>;

// Both ends of one ring, each with its own mapping of the segment.
struct Ring {
  explicit Ring(shm::RingShape shape)
      : segment(create_segment("test", shape.segment_size()).value()),
        producer(Mapping::shared(segment.get(), shape.segment_size()).value(), shape),
        consumer(map_segment(segment.get(), shape.segment_size()).value(), shape) {}

  // The bytes of the segment that have pages behind them.
  size_t resident() const {
    struct stat status {};
    cr_assert_eq(::fstat(segment.get(), &status), 0);
    return status.st_blocks * size_t{512};
  }

  size_t drain() {
    size_t packets = 0;
    cr_assert(consumer.drain(
        consumer.capacity(), [&](const wire::Header&, Bytes) { ++packets; },
        [](shm::Slot&) { cr_assert_fail(); }));
    return packets;
  }

  UniqueFd segment;
  shm::Producer producer;
  shm::Consumer consumer;
};

// One endpoint's view of a pair of rings.
struct End {
  bool drain(uint32_t max_packets, auto&& deliver) {
    return in.consumer.drain(max_packets, deliver, [this](shm::Slot& fastbox) {
      ++fastbox_packets;
      out.producer.acquire_fastbox(fastbox, side);
    });
  }

  Ring& out;
  Ring& in;
  shm::Side side;
  size_t fastbox_packets = 0;
};

// Two rings, set up as two channels would. The lower endpoint produces into `up`.
struct Pair {
  explicit Pair(shm::RingShape shape) : up(shape), down(shape) {
    down.consumer.attach_fastbox(up.producer.control().fastbox, shm::kHigher);
    up.consumer.attach_fastbox(up.consumer.control().fastbox, shm::kLower);
    down.producer.acquire_fastbox(up.consumer.control().fastbox, shm::kHigher);
  }

  Ring up;
  Ring down;
  std::array<End, 2> ends{{{up, down, shm::kLower}, {down, up, shm::kHigher}}};
};

// Sends and receives random packets both ways, and compares what arrives with a queue.
void exchange_at_random(shm::RingShape shape, size_t max_size, int steps) {
  Pair pair(shape);
  std::array<std::deque<Payload>, 2> in_flight;
  std::mt19937 random(1);
  for (int step = 0; step < steps; ++step) {
    const size_t from = random() % 2;
    shm::Producer& producer = pair.ends[from].out.producer;
    Payload payload(random() % (random() % 2 ? 40 : max_size + 1));
    std::ranges::generate(payload, [next = random()]() mutable { return std::byte(++next % 251); });
    const size_t cut = random() % std::min<size_t>(payload.size() + 1, 100);
    const wire::Header header{.tag = payload.size()};
    if ((random() % 2 && producer.push_small(header, payload)) ||
        producer.push(header, Bytes(payload).first(cut), Bytes(payload).subspan(cut))) {
      in_flight[from].push_back(std::move(payload));
    } else {
      cr_assert(!in_flight[from].empty(), "an empty ring refused %zu bytes", payload.size());
    }
    if (random() % 2) producer.prefetch_data();
    if (random() % 16 == 0) producer.release_data();
    cr_assert_eq(pair.ends[1 - from].in.consumer.has_packet(), !in_flight[from].empty());
    cr_assert(pair.ends[1 - from].drain(random() % 3, [&](const wire::Header& got, Bytes bytes) {
      cr_assert(got.tag == bytes.size() && std::ranges::equal(bytes, in_flight[from].front()),
                "step %d", step);
      in_flight[from].pop_front();
    }));
  }
  cr_expect(pair.ends[0].fastbox_packets > 100 && pair.ends[1].fastbox_packets > 100);
}

}  // namespace

Test(ring, delivers_in_order_whatever_the_sizes) {
  exchange_at_random({8, 1024}, 448, 20000);
  exchange_at_random({64, 32 * kKiB}, 5 * kKiB, 20000);
  exchange_at_random({16, 64 * kKiB}, 31 * kKiB, 2000);
}

// Each side sends without waiting, so packets in the fastbox race with packets in the ring.
Test(ring, keeps_order_between_two_threads, .timeout = 120) {
  constexpr uint64_t kPackets = 100000;
  Pair pair({16, 1024});
  const auto run = [](End& end) {
    uint64_t sent = 0;
    uint64_t received = 0;
    uint64_t misplaced = 0;
    while (sent < kPackets || received < kPackets) {
      const uint64_t before = sent + received;
      for (int i = 0; i < 3 && sent < kPackets; ++i) {
        sent += end.out.producer.push({.tag = sent}, {}, {});
      }
      end.drain(8, [&](const wire::Header& got, Bytes) { misplaced += got.tag != received++; });
      if (sent + received == before) std::this_thread::yield();
    }
    cr_expect_eq(misplaced, 0);
  };
  const std::jthread higher(run, std::ref(pair.ends[1]));
  run(pair.ends[0]);
}

Test(ring, a_ping_pong_uses_only_the_fastbox) {
  Pair pair({8, 1024});
  for (size_t hop = 1; hop <= 100; ++hop) {
    cr_assert(pair.ends[hop % 2].out.producer.push({}, {}, {}));
    cr_assert(pair.ends[1 - hop % 2].drain(1, [](const wire::Header&, Bytes) {}));
  }
  cr_expect(pair.ends[0].fastbox_packets == 50 && pair.ends[1].fastbox_packets == 50);
}

Test(ring, uses_few_pages_while_the_consumer_keeps_up_and_gives_a_burst_back) {
  Ring ring({64, 256 * kKiB});
  const Payload payload(4 * kKiB);
  for (int i = 0; i < 200; ++i) cr_assert(ring.producer.push({}, {}, payload) && ring.drain() == 1);
  cr_expect_leq(ring.resident(), 20 * kKiB);

  while (ring.producer.push({}, {}, payload)) ring.producer.release_data();
  cr_expect_gt(ring.resident(), 200 * kKiB, "payloads that wait keep their pages");
  ring.drain();
  ring.producer.release_data();
  cr_expect_leq(ring.resident(), 8 * kKiB);
}

Test(ring, a_non_temporal_copy_is_exact_at_any_alignment) {
  Payload from(5 * kCacheLine);
  std::ranges::generate(from, [next = 0]() mutable { return std::byte(++next % 255 + 1); });
  for (size_t offset = 0; offset <= kCacheLine; ++offset) {
    for (const size_t size : {0, 1, 63, 64, 65, 128, 300}) {
      Payload to(7 * kCacheLine);
      Payload expected = to;
      std::copy_n(from.begin() + 3, size, expected.begin() + offset);
      shm::copy_non_temporal(to.data() + offset, Bytes(from).subspan(3, size));
      cr_assert(to == expected, "%zu bytes at %zu", size, offset);
    }
  }
}

Test(ring, a_stopped_consumer_delivers_nothing_more) {
  Pair pair({8, 1024});
  for (int i = 0; i < 3; ++i) cr_assert(pair.down.producer.push({}, {}, {}));
  cr_assert(pair.down.consumer.has_packet());
  pair.down.consumer.stop();
  cr_expect(!pair.down.consumer.has_packet() && pair.down.drain() == 0);
}

Test(ring, refuses_a_packet_that_reaches_past_its_data) {
  for (const bool in_fastbox : {false, true}) {
    Ring ring({8, 1024});
    shm::RingControl& control = ring.consumer.control();
    ring.consumer.attach_fastbox(control.fastbox, shm::kLower);
    shm::Slot& slot = in_fastbox ? control.fastbox : *reinterpret_cast<shm::Slot*>(&control + 1);
    slot.size = 100;
    slot.data_position = 1000;
    slot.sequence = in_fastbox ? shm::fastbox_sequence(0, shm::kLower) : 1;
    cr_expect(!ring.consumer.drain(
        1, [](const wire::Header&, Bytes) { cr_assert_fail(); }, [](shm::Slot&) {}));
  }
}
