// One rank's part in a collective or a one-sided operation, as a list of steps. It is built once,
// and serves the blocking, nonblocking and persistent forms.
//
// Steps start in order, and run side by side until a fence. Empty ones are left out.
#pragma once

#include <boost/container/small_vector.hpp>
#include <functional>
#include <list>
#include <variant>

#include "data/data.hpp"
#include "data/scratch.hpp"
#include "engine/message.hpp"

namespace xe::glue {
namespace step {

// Waits for all the steps before it.
struct Fence {};

struct Copy {
  Span to;
  Span from;
};

// Packs or unpacks; see start_transfer.
struct Transfer {
  const Data* data;
  Span packed;
  Direction direction;
};

// Combines some of the schedule's operands from the left.
struct Reduce {
  uint32_t first_operand;
  uint32_t operands;
  Span result;
};

// See count_through_host.
struct Count {
  size_t bytes;
  const char* reason;
};

// The ranks of a node each reduce a share of all their inputs, with one kernel that reads and
// writes the peers' own buffers. If they can, the `replaced` steps that follow are skipped.
struct DirectReduce {
  Span input;
  Range share;
  Span result;  // Where this rank keeps its share, if anywhere.
  Span output;  // If it is not empty, each peer writes its share here.
  size_t replaced = 0;
};

// Is called until it returns true, even if the task has failed. Later steps wait for that.
using Function = std::function<bool(Task&)>;

}  // namespace step

using Step = std::variant<step::Fence, Message, step::Copy, step::Transfer, step::Reduce,
                          step::Count, step::DirectReduce*, step::Function*>;

class Schedule {
 public:
  void send(int peer, const Span& data) {
    if (data.size != 0) add(Message::send(peer, data));
  }
  void receive(int peer, const Span& data) {
    if (data.size != 0) add(Message::receive(peer, data));
  }
  void add(const Step& step) { steps.push_back(step); }
  void fence();
  // Copies `from` to the start of `to`, and fails if it does not fit.
  void copy(const Span& to, const Span& from);
  void transfer(const Data& data, const Span& packed, Direction direction);
  // The inputs lie where the result does, and it may be one of them.
  void reduce(std::span<const Span> inputs, const Span& result);

  void call(step::Function function) { add(&keep(std::move(function))); }

  // The steps that `add_replaced` adds are the way to the same result by messages.
  template <class AddReplaced>
  void try_direct(const step::DirectReduce& step, AddReplaced&& add_replaced) {
    add(&direct_.emplace(step));
    const size_t first = steps.size();
    add_replaced();
    fence();
    direct_->replaced = steps.size() - first;
  }

  // Memory that lasts as long as the schedule. Where there is none, the schedule fails when it
  // runs, so that the peers hear of it.
  Span scratch(Device* device, size_t size);
  // Returns a copy that lasts as long as the schedule.
  template <class T>
  T& keep(T value) {
    return *static_cast<T*>(memory_.emplace_back(std::make_shared<T>(std::move(value))).get());
  }

  boost::container::small_vector<Step, 6> steps;
  boost::container::small_vector<const void*, 4> operands;
  kernels::Reduction reduction{};
  Status status;

 private:
  boost::container::small_vector<std::shared_ptr<void>, 1> memory_;
  std::list<Data> data_;
  std::optional<step::DirectReduce> direct_;
};

}  // namespace xe::glue
