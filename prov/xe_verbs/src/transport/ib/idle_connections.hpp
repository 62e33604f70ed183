// Keeps an endpoint below its limit on QPs, by closing the connections that have been idle longest.
// The protocol does not notice: a channel connects again when it is next used.
#pragma once

#include <span>

#include "transport/ib/channel.hpp"

namespace xe::ib {

// Suspends idle channels until a quarter of the limit is free, so that new peers seldom wait.
// `is_short` says that one is waiting now.
void close_idle_connections(Iface& iface, std::span<Channel* const> channels, bool is_short);

}  // namespace xe::ib
