// Chooses the connections to close.
#include "transport/ib/idle_connections.hpp"

namespace xe::ib {

void close_idle_connections(Iface& iface, std::span<Channel* const> channels, bool is_short) {
  const size_t wanted = std::max<size_t>(iface.qp_limit() / 4, 1);
  size_t freed = iface.free_qps() + iface.closing_count();
  if (freed >= wanted) return;
  const auto now = Clock::now();
  std::vector<std::pair<Clock::time_point, Channel*>> idle;
  for (Channel* channel : channels) {
    if (const auto since = channel->idle_since(now, is_short)) idle.emplace_back(*since, channel);
  }
  std::ranges::sort(idle);
  // A channel whose last packets are not known to have arrived is asked to find out, and is closed
  // by a later call.
  for (const auto& [since, channel] : idle) {
    if (channel->drained()) channel->suspend_idle();
    if (++freed == wanted) return;
  }
}

}  // namespace xe::ib
