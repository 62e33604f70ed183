// One run of a step::DirectReduce.
//
// No rank knows its peers' kinds of memory, so the ranks of the node exchange three rounds of
// messages: the handles of their buffers, whether each could open the others', and that each is
// done with them. A rank with no handles to offer knows the outcome at once, and waits for nothing.
#pragma once

#include <vector>

#include "engine/schedule.hpp"
#include "engine/task.hpp"
#include "runtime/provider.hpp"

namespace xe::glue {

class DirectReduction {
 public:
  DirectReduction(Task& task, const step::DirectReduce& step, kernels::Reduction reduction);

  // All the living ranks come to the same outcome.
  enum class Outcome { waiting, done, declined };
  Outcome advance();

 private:
  enum class Phase { offering, opening, voting, reducing, leaving };

  // A refusal is sent as the first byte alone. What a lost peer never sent declines nothing, so the
  // others still wait for one another before they give their buffers back.
  struct Offer {
    bool declines = false;
    bool has_output = false;
    size_t size = 0;
    fi_xe_verbs_handle input{};
    fi_xe_verbs_handle output{};
  };

  struct Member {
    Offer offer;
    bool opened_all = true;
    void* input = nullptr;  // As this rank's device sees it.
    void* output = nullptr;
    Message sent;
    Message received;
  };

  bool share(const Span& buffer, fi_xe_verbs_handle& handle);
  // Sends this rank's `field`, or nothing, to each peer, and receives each peer's.
  template <class Field>
  void exchange(Field Member::*field, size_t size, Stream stream);
  bool open_all();
  void start_kernel();

  Task& task_;
  const step::DirectReduce& step_;
  kernels::Reduction reduction_;
  std::vector<Member> members_;
  Member& own_;
  Phase phase_ = Phase::offering;
  std::vector<Hold> holds_;  // This rank's exports, and then its imports.
  size_t exports_ = 0;
};

}  // namespace xe::glue
