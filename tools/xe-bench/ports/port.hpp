// A Port adapts one communication library (libfabric, MPI, UCX) to the measuring loops, so that
// every library is timed by the same code. It is one end of a connection between two ranks.
// Failures throw std::runtime_error.
#pragma once

#include <cstddef>
#include <string>

namespace xe::bench {

// No more operations than this are ever unfinished in one direction.
constexpr size_t kMaxWindow = 1024;

struct PortSetup {
  void* send_buffer;
  void* receive_buffer;
  size_t capacity;  // Of each.
  enum Use {
    ping_pong,  // One message at a time: calls may block.
    stream,
    every_completion,  // A stream in which no send may go without its completion.
    distinct,          // A stream in which the messages of one call lie side by side in the buffer.
  } use;
};

class Port {
 public:
  virtual ~Port() = default;

  // The library and its version.
  virtual std::string description() const = 0;

  virtual std::string address() = 0;
  virtual void connect(const std::string& address) = 0;

  // Post up to `count` tagged sends or receives, at the start of the buffer, and return how
  // many were posted.
  virtual size_t send(size_t size, size_t count) = 0;
  virtual size_t receive(size_t size, size_t count) = 0;

  // Makes progress once, and returns how many operations are still unfinished.
  virtual size_t poll() = 0;
};

}  // namespace xe::bench

// What a library given to --plugin exports. The caller deletes the port.
extern "C" xe::bench::Port* xe_bench_open_port(const xe::bench::PortSetup* setup);
