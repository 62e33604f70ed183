// fid_cntr, the libfabric object around an rdm::Cntr.
#pragma once

#include "fi/domain.hpp"

namespace xe::fi {

struct EventCounter : fid_cntr, RefCounted {
  using Handle = fid_cntr;

  explicit EventCounter(Domain& owner) : domain(owner), wait(owner.resources().wakeup()) {}

  int try_wait();

  Ref<Domain> domain;
  rdm::Cntr cntr;
  uint64_t seen = 0;  // The sum of its values when the application last looked.
  WaitObject wait;
};

int open_counter(fid_domain* domain, fi_cntr_attr* attr, fid_cntr** out, void* context);

}  // namespace xe::fi
