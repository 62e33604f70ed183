#pragma once

#include "fi/domain.hpp"

namespace xe::fi {

// A map and a table are the same thing here: addresses are numbered from zero.
struct AddressVector : fid_av, Depended {
  using Handle = fid_av;

  Dependence<Domain> domain;
  rdm::AddressTable table;
};

int open_address_vector(fid_domain* domain, fi_av_attr* attr, fid_av** out, void* context);

}  // namespace xe::fi
