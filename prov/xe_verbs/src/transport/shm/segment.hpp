// The layout of a ring's shared-memory segment: a RingControl, then the slots, then the data area,
// and in a large ring a Pipeline.
// Two processes read these structures, so they are part of the wire format. ring.hpp has the code
// that uses them, and docs/design/shm-transport.md has the offsets.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "common/bytes.hpp"
#include "wire/header.hpp"

namespace xe::shm {

// One packet. A header and a small payload share a cache line, so that such a packet costs a single
// transfer between cores. A larger payload goes in the data area.
struct alignas(kCacheLine) Slot {
  static constexpr size_t kInline = kFewBytes;

  // The packet's number in the ring, counted from 1. Storing it publishes the other fields.
  std::atomic<uint32_t> sequence;
  uint32_t size;  // The size of the payload.
  wire::Header header;
  union {
    std::array<std::byte, kInline> payload;
    // Where a larger payload starts. Positions only increase; the offset in the data area is the
    // position modulo its size. A payload never wraps around the end of the area.
    uint64_t data_position;
  };
};
static_assert(sizeof(Slot) == kCacheLine);

// The fastbox is one extra slot that the two rings between a pair of endpoints share. The side that
// read its last packet owns it, and sends its own next packet in it. A reply is thus written to a
// cache line that the core has just fetched, and a ping-pong moves one line for each message
// instead of two.
//
// The low two bits of the fastbox's `sequence` are a Side. kLower and kHigher say that it holds a
// packet from the endpoint with the lower or the higher id. kEmpty says that the packet has been
// read, and kOffered that the fastbox is new and its creator is willing to use it.
enum Side : uint32_t { kEmpty, kLower, kHigher, kOffered };

// The `sequence` of a fastbox packet that `side` sends after `packets_before` packets in its ring.
// The count lets the consumer deliver the packet in order among those of the ring.
constexpr uint32_t fastbox_sequence(uint32_t packets_before, Side side) {
  return packets_before * 4 + side;
}

// Describes a large read of the producer's memory by the consumer, so that the producer can copy a
// part of it. See CooperativeRead in cma.hpp.
struct CmaRequest {
  std::atomic<uint32_t> chunks_left;     // Chunks that neither side has taken yet.
  std::atomic<uint32_t> chunks_written;  // Chunks that the producer has taken and finished with.
  std::atomic<uint32_t> write_failed;    // Nonzero if the producer could not write one of them.
  uint64_t from;                         // The source, in the producer's address space.
  uint64_t to;                           // The destination, in the consumer's address space.
  std::atomic<uint64_t> size;
};

// Whose turn it is with a ring's Pipeline. The consumer makes it kRequested, the producer kCopying
// and then kFinished, and the consumer kIdle. A consumer that leaves early makes it kAbandoned, and
// then the producer makes it kIdle.
enum class PipelineState : uint32_t { kIdle, kRequested, kCopying, kFinished, kAbandoned };

// The buffer through which the producer copies its memory for the consumer. See pipeline.hpp.
struct Pipeline {
  static constexpr size_t kChunk = 16 * kKiB;
  static constexpr size_t kChunks = 8;

  // The range that the consumer wants, in the producer's address space.
  alignas(2 * kCacheLine) std::atomic<uint64_t> from;
  std::atomic<uint64_t> size;
  // How many chunks of the range have been copied in, and out.
  alignas(2 * kCacheLine) std::atomic<uint32_t> filled;
  alignas(2 * kCacheLine) std::atomic<uint32_t> drained;
  alignas(2 * kCacheLine) std::array<std::array<std::byte, kChunk>, kChunks> chunks;
};

// Whether the consumer needs a wake-up. It leaves kNeverSleeps the first time that it blocks.
enum SleepState : uint32_t { kNeverSleeps, kAwake, kAsleep };

// Whether one end still uses the ring. kClosed is an orderly close, and kAborted follows an error.
enum EndState : uint32_t { kOpen, kClosed, kAborted };

// The start of the segment. Its two groups of fields are two cache lines apart, because processors
// fetch lines in adjacent pairs.
struct RingControl {
  // The consumer writes these as it reads. The producer keeps copies, and seldom reads them.
  alignas(2 * kCacheLine) std::atomic<uint32_t> slots_consumed;
  std::atomic<uint64_t> data_consumed;

  // While the producer accesses the consumer's regions, this is one more than the `revocations`
  // that it had seen when it began. Otherwise it is zero.
  alignas(kCacheLine) std::atomic<uint64_t> accessing;

  // These are seldom written, so both sides keep the line in their caches.
  alignas(2 * kCacheLine) std::atomic<SleepState> sleep_state;
  std::atomic<EndState> producer_state;
  std::atomic<EndState> consumer_state;
  std::atomic<PipelineState> pipeline_state;
  CmaRequest cma;
  std::atomic<uint64_t> revocations;  // How many of the producer's grants the consumer has revoked.

  Slot fastbox;  // A pair uses only the one in the ring that the lower endpoint produces into.
};
static_assert(sizeof(RingControl) == 4 * kCacheLine);

// The dimensions of a ring, which its producer chooses. Both are powers of two.
struct RingShape {
  uint32_t slots = 0;
  uint32_t data_size = 0;

  // Checks a shape that a peer has sent.
  bool is_valid() const {
    return std::has_single_bit(slots) && slots <= 64 * kKiB && std::has_single_bit(data_size) &&
           data_size <= 64 * kMiB;
  }

  bool has_pipeline() const { return data_size >= 256 * kKiB && slots > 1; }
  size_t data_end() const { return sizeof(RingControl) + slots * sizeof(Slot) + data_size; }
  size_t segment_size() const { return data_end() + (has_pipeline() ? sizeof(Pipeline) : 0); }
};

}  // namespace xe::shm
