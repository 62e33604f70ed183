// What all the channels of one endpoint share.
#pragma once

#include <atomic>
#include <deque>

#include "transport/ib/buffers.hpp"
#include "transport/ib/transfers.hpp"
#include "util/wakeup_signal.hpp"

namespace xe::ib {

class Channel;

struct Commons {
  explicit Commons(WakeupSignal& domain_bell) : wakeup(domain_bell) {}

  Status start(const std::vector<Port>& ports);

  // Asks, from any thread, for a poll that looks beyond the completion queues.
  void call_attention() {
    attention = true;
    wakeup.notify();
  }

  WakeupSignal& wakeup;
  std::atomic<bool> attention{false};

  // Fixed once started.
  std::deque<Rail> rails;
  BufferCounts counts;
  uint32_t inline_size = 0;

  // The polling thread's.
  SendPool send_pool;
  SharedReceives shared_receives;
  Transfers transfers;
  std::vector<Channel*> ending;
  // The driver copies an inline packet while it is posted, so one request serves them all.
  ibv_send_wr inline_request{};
  ibv_sge inline_part{};
  alignas(kCacheLine) std::array<std::byte, kMaxInline> inline_packet{};
};

}  // namespace xe::ib
