// An RmaPort adapts one library's one-sided operations to the measuring loops, as a Port does its
// messages. Failures throw std::runtime_error.
#pragma once

#include <cstddef>
#include <string>

namespace xe::bench {

// An atomic adds a 64-bit integer, and fetches the old value into the exposed buffer of its own
// port.
enum class RmaOperation { put, get, atomic };

struct RmaSetup {
  void* source;     // What puts and atomics send.
  void* exposed;    // What the peer accesses, and where gets and atomics put their results.
  size_t capacity;  // Of each.
};

class RmaPort {
 public:
  virtual ~RmaPort() = default;

  virtual std::string description() const = 0;
  // The address includes the key of the exposed buffer.
  virtual std::string address() = 0;
  virtual void connect(const std::string& address) = 0;

  // Posts up to `count` operations, all at the start of the buffers. Returns how many were posted.
  virtual size_t start(RmaOperation operation, size_t size, size_t count) = 0;
  // Makes progress once. Returns whether every operation is complete at both ends.
  virtual bool poll() = 0;
};

}  // namespace xe::bench

// What a library given to --plugin exports for these benchmarks. The caller deletes the port.
extern "C" xe::bench::RmaPort* xe_bench_open_rma_port(const xe::bench::RmaSetup* setup);
