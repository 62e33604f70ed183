// A read of host memory that both processes carry out, through a buffer in the ring's segment.
//
// Cross-memory attach pins every page, which costs more than a second copy on another core. So the
// reader first offers the read to its peer. If the peer happens to poll, it copies chunks into the
// buffer while the reader copies them out. Neither waits more than microseconds for the other, and
// the reader fetches whatever is left by cross-memory attach.
#pragma once

#include <map>
#include <memory>

#include "transport/shm/payload_writer.hpp"
#include "transport/shm/segment.hpp"
#include "transport/shm/turns.hpp"

namespace xe::shm {

class PipelineWriter;

// The other direction of a connection. Two peers that read from each other at once would each wait
// in vain for its offer to be taken, so one of them may serve before it reads.
struct ReversePipeline {
  bool is_offered() const {
    return pipeline != nullptr && control->pipeline_state == PipelineState::kRequested;
  }

  RingControl* control = nullptr;
  Pipeline* pipeline = nullptr;
  PipelineWriter* writer = nullptr;
  TurnChooser* chooser = nullptr;  // Only one of the two peers has it.
};

class PipelineReader {
 public:
  // Reads the start of `size` bytes at the peer's address `from`, and returns how many. The peer
  // never touches `to`.
  size_t read(RingControl& control, Pipeline& pipeline, std::byte* to, uint64_t from, size_t size,
              const ReversePipeline& reverse = {});

 private:
  // A peer that has not answered is probably computing, so a few reads go without an offer.
  unsigned offers_to_skip_ = 0;
};

class PipelineWriter {
 public:
  // Lets serve() copy from this range for as long as the result is held, which may outlive this.
  std::shared_ptr<void> allow(uint64_t address, size_t size);

  // Takes the peer's offer, if there is one. It copies only from a range that is allowed. Returns
  // whether it copied anything.
  bool serve(RingControl& control, Pipeline& pipeline);

 private:
  // The start and the size of each range.
  using Ranges = std::multimap<uint64_t, size_t>;

  bool is_allowed(uint64_t from, size_t size) const;
  bool is_worthwhile(size_t size);

  std::shared_ptr<Ranges> allowed_;
  PayloadWriter writer_;
  unsigned declined_ = 0;
};

}  // namespace xe::shm
