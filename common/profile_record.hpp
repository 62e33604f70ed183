// The file in which one rank keeps its profile and its trace. The rank maps it, so that it is
// current however the rank ends. xe-run creates it, and reads it afterwards.
//
// Users keep these files. A change of layout needs a new version, and a reader for the old one.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "common/process_identity.hpp"

namespace xe::profile {

// The path of the rank's record.
constexpr const char* kRecordVariable = "XE_RUN_RECORD";

// A text that is cut to fit, and padded with zeros.
template <size_t kSize>
struct Text {
  Text() = default;
  Text(std::string_view text) { text.copy(bytes.data(), kSize); }

  std::string_view view() const {
    const std::string_view all(bytes.data(), kSize);
    return all.substr(0, all.find('\0'));
  }

  std::array<char, kSize> bytes{};
};

using CallName = Text<40>;

// A way for bytes to travel, and the provider's counter of it. The first two are detours, whose
// bytes take one of the others as well.
struct Path {
  const char* name;
  const char* counter;
};
constexpr std::array<Path, 7> kPaths{{{"staged", "staged_bytes"},
                                      {"bounce", "device_bounce_bytes"},
                                      {"rdma", "rdma_bytes"},
                                      {"ipc", "ipc_bytes"},
                                      {"cma", "cma_bytes"},
                                      {"stream", "stream_bytes"},
                                      {"eager", "eager_bytes"}}};
constexpr size_t kDetours = 2;
using PathBytes = std::array<uint64_t, kPaths.size()>;

// The calls of one function, on one kind of memory, during which bytes took one path.
struct Row {
  CallName call;
  Text<8> memory;  // Either text may be empty.
  Text<8> path;
  uint64_t calls = 0;
  uint64_t bytes = 0;  // As the arguments give them.
  uint64_t moved = 0;  // As the path's counter does.
  uint64_t nanoseconds = 0;
};

struct Staging {
  CallName call;  // It is empty for a thread that was in no call.
  Text<400> reason;
  uint64_t bytes = 0;
};

// Times of day are nanoseconds since 1970.
struct CallInProgress {
  CallName call;  // It is empty between calls.
  uint64_t start = 0;
};

struct Event {
  uint64_t start;
  uint64_t nanoseconds;
  uint64_t bytes;
  uint32_t row;
  uint32_t thread;
};

// In a traced rank's file, a ring of events follows it.
struct Record {
  static constexpr std::string_view kMagic = "xe_verbs profile";
  static constexpr uint32_t kVersion = 1;
  static constexpr uint64_t kMaxEvents = 1 << 21;

  Text<16> magic{kMagic};
  uint32_t version = kVersion;

  // xe-run writes these.
  uint32_t rank = 0;
  Text<64> host;
  uint64_t traces = 0;
  ProcessIdentity reporter{};  // Only rank 0 has one.

  // The rank writes the rest.
  int32_t pid = 0;     // Of the process that has claimed the record.
  uint32_t ranks = 0;  // In MPI_COMM_WORLD, or zero if there is none.
  uint32_t finalized = 0;
  uint32_t exiting = 0;  // It waits for the reporter.
  uint64_t first_start = 0;
  uint64_t last_end = 0;
  PathBytes moved{};
  uint64_t events = 0;    // All that there have been. The next goes to this modulo the capacity.
  uint64_t capacity = 0;  // It grows only until the ring first wraps.
  uint32_t row_count = 0;
  uint32_t staging_count = 0;
  std::array<CallInProgress, 64> threads{};
  // The last of each takes whatever finds no room.
  std::array<Row, 1024> rows{};
  std::array<Staging, 64> stagings{};
};
static_assert(sizeof(Record) == 122080 && sizeof(Event) == 32, "the layout is that of version 1");

}  // namespace xe::profile
