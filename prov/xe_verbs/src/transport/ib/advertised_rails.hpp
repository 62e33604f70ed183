// The rails that an endpoint's address names: the first, and the second if it fits, so that first
// contact survives the loss of either.
#pragma once

#include "transport/ib/route.hpp"
#include "wire/address.hpp"

namespace xe::ib {

void advertise_rails(const RailList& own, wire::Address& address);

// Only the GID, LID and UD QP number of each rail are set.
RailList advertised_rails(const wire::Address& address);

}  // namespace xe::ib
