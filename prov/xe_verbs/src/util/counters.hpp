// Statistics for the whole process: how many bytes took each path, and why any were staged through
// the host. Any thread may use them.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "common/error.hpp"

namespace xe {

// The names are a released interface. Bytes are counted by the side that does the work: the
// reader or initiator for rdma, ipc and cma, the sender for eager and stream, and each side that
// bounces or stages.
enum class Counter {
  rdma_bytes,
  ipc_bytes,
  eager_bytes,
  device_bounce_bytes,
  staged_bytes,
  registrations,  // MRs for application memory and bounce buffers, not for packet buffers.
  cma_bytes,
  stream_bytes,
  device_rdma_bytes,  // The part of rdma_bytes that landed in device memory.
  exports,
  imports,
  device_copies,  // Copy-engine launches.
  connections,
  // Device data that passed through host memory because it was small, at either end.
  device_eager_bytes,
  // The initiator counts these: RMA that needed nothing of its target, and RMA that did.
  direct_rma_bytes,
  software_rma_bytes,
  // Connections over verbs that were made again, after they broke or were closed for being idle.
  reconnections,
};

void count(Counter counter, uint64_t amount = 1);

// Returns the counter's total, including every CounterShare of it.
uint64_t read_counter(Counter counter);
std::optional<Counter> counter_named(std::string_view name);

// Accounts for device data about to pass through host memory, logging each reason once. Under
// FI_XE_VERBS_STAGING=never it fails instead, naming the reason. See staging_reason.hpp.
Status admit_staging(uint64_t bytes, std::string_view reason);

// Has admit_staging call `watcher` too.
using StagingWatcher = void (*)(uint64_t bytes, std::string_view reason);
void watch_staging(StagingWatcher watcher);

// Accounts for a read or write that the target's software had to serve, logging each reason once.
void count_software_rma(uint64_t bytes, std::string_view reason);

// Returns the text that FI_XE_VERBS_STATS prints: one line of key=value pairs, then a line for each
// reason for staging or for RMA in software.
std::string counter_report();

// A private part of a counter, for fast paths. Only one thread at a time may add to it, so adding
// needs no locked instruction. Its value moves to the counter when it is destroyed.
class CounterShare {
 public:
  explicit CounterShare(Counter counter);
  CounterShare(const CounterShare&) = delete;
  CounterShare& operator=(const CounterShare&) = delete;
  ~CounterShare();

  void add(uint64_t amount) { value_.store(value() + amount, std::memory_order_relaxed); }
  uint64_t value() const { return value_.load(std::memory_order_relaxed); }
  Counter counter() const { return counter_; }

 private:
  std::atomic<uint64_t> value_{0};
  Counter counter_;
};

}  // namespace xe
