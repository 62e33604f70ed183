#pragma once

#include "fi/domain.hpp"

namespace xe::fi {

struct EventCounter : fid_cntr, Depended {
  using Handle = fid_cntr;

  explicit EventCounter(Domain& owner) : domain(owner), wait(owner.commons.wakeup) {}

  int try_wait();

  Dependence<Domain> domain;
  rdm::Tally tally;
  uint64_t seen = 0;  // The sum of its values when the application last looked.
  WaitObject wait;
};

int open_counter(fid_domain* domain, fi_cntr_attr* attr, fid_cntr** out, void* context);

}  // namespace xe::fi
