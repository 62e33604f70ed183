// fid_av, the libfabric object around an rdm::AddressTable.
#pragma once

#include "fi/domain.hpp"

namespace xe::fi {

// FI_AV_MAP and FI_AV_TABLE behave alike: addresses are numbered from zero.
struct AddressVector : fid_av, RefCounted {
  using Handle = fid_av;

  Ref<Domain> domain;
  rdm::AddressTable table;
};

int open_address_vector(fid_domain* domain, fi_av_attr* attr, fid_av** out, void* context);

}  // namespace xe::fi
