// Turns a collective's typed buffers into the contiguous memory that algorithms work on, and adds
// the steps that fill and empty it. Data that is fit for them already is used where it is.
#pragma once

#include "engine/schedule.hpp"
#include "strategy/arguments.hpp"

namespace xe::glue {

using SpanList = boost::container::small_vector<Span, 8>;

// Where the contiguous memory has to be.
struct Placement {
  // A `reason` counts device data as staged; see count_through_host.
  static Placement on_host(const char* reason) { return {nullptr, 1, reason}; }

  std::optional<Device*> device;  // If there is none, each buffer stays in its kind of memory.
  size_t alignment = 1;
  const char* reason = nullptr;
};

// Whether the contiguous memory may be the buffer itself.
enum class Copy { if_needed, always };

class Packing {
 public:
  Packing(Schedule& schedule, const Placement& initial) : placement(initial), schedule_(schedule) {}

  // The schedule needs a fence before it uses an input.
  Span input(const Data& data, Copy copy = Copy::if_needed);
  Span output(const Data& data, Copy copy = Copy::if_needed);
  // These return a span for each piece.
  SpanList inputs(const void* address, const Pieces& pieces, Copy copy = Copy::if_needed);
  SpanList outputs(const void* address, const Pieces& pieces);

  // Whether every output so far is the buffer itself, which a short message leaves as it was.
  bool writes_directly() const { return outputs_.empty(); }
  // Ends the schedule.
  void write_back();

  Placement placement;

 private:
  struct Output {
    Data data;
    Span packed;
  };

  Span memory_for(const Data& data, Copy copy);
  void move(const Data& data, const Span& packed, Direction direction);

  Schedule& schedule_;
  boost::container::small_vector<Output, 1> outputs_;
};

}  // namespace xe::glue
