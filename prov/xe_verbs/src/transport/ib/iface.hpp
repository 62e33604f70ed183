// The verbs resources that all the channels of one endpoint share: its rails, send buffers, SRQ and
// outstanding operations. UCX calls the same thing an interface.
#pragma once

#include <atomic>
#include <deque>

#include "transport/ib/buffers.hpp"
#include "transport/ib/srq.hpp"
#include "transport/ib/zcopy_ops.hpp"
#include "util/wakeup_signal.hpp"

namespace xe::ib {

class Channel;
class RmaConnection;

// A prebuilt work request for inline sends, and the packet that it points to. The driver copies an
// inline packet during ibv_post_send, so one of these serves all of an endpoint's channels.
class InlineSend {
 public:
  InlineSend();
  InlineSend(const InlineSend&) = delete;
  InlineSend& operator=(const InlineSend&) = delete;

  std::byte* packet() { return packet_.data(); }
  void set_size(size_t size) { sge_.length = size; }
  ibv_send_wr& request() { return request_; }

 private:
  ibv_send_wr request_{};
  ibv_sge sge_{};
  alignas(kCacheLine) std::array<std::byte, kMaxInline> packet_{};
};

class Iface {
 public:
  // `wake_peer` asks a channel's peer for its service thread.
  Iface(WakeupSignal& wakeup, std::function<void(const Channel&)> wake_peer)
      : wakeup_(wakeup), wake_peer_(std::move(wake_peer)) {}

  // Opens a rail on each port, and creates the buffers and the SRQ on the first. If a later rail
  // fails, the endpoint goes on with those before it.
  Status start(const std::vector<Port>& ports);

  // These do not change after start(), so any thread may read them.
  std::deque<Rail>& rails() { return rails_; }
  const std::deque<Rail>& rails() const { return rails_; }
  size_t receive_buffer_count() const { return receive_buffer_count_; }
  uint32_t inline_size() const { return inline_size_; }
  const Srq& srq() const { return srq_; }

  // Wakes the polling thread if it sleeps. Any thread may call it.
  void wake_poller() { wakeup_.notify(); }

  // Asks the domain's service thread to poll. Any thread may call it.
  void wake_service() { wakeup_.service().request(); }

  // Makes the next poll take its slow path, which looks beyond the CQs. Any thread may call it.
  void request_slow_progress() {
    slow_progress_ = true;
    wake_poller();
  }

  // Everything from here on is called only by the polling thread.
  bool slow_progress_requested() const { return slow_progress_.load(std::memory_order_relaxed); }
  // The exchange also acquires what the requesting thread wrote before its request.
  void clear_slow_progress_request() { slow_progress_.exchange(false); }

  SendPool& send_pool() { return send_pool_; }
  Srq& srq() { return srq_; }
  ZcopyOps& zcopy_ops() { return zcopy_ops_; }
  InlineSend& inline_send() { return inline_send_; }

  void wake_peer(const Channel& channel) { wake_peer_(channel); }

  // Registers `memory` on up to `op.rails` NICs, stopping at the first failure, and fills in the
  // operation's local side. It fails only if no NIC can register the memory.
  Status register_rails(const gpu::Span& memory, ZcopyOp& op);

  // Has the next poll close the connection's batches.
  void add_open_batch(RmaConnection& connection) {
    open_batches_.push_back(&connection);
    request_slow_progress();
  }
  std::vector<RmaConnection*>& open_batches() { return open_batches_; }

  // Queues a channel for the slow path, which takes it through the steps of closing.
  void add_closing(Channel& channel) { closing_.push_back(&channel); }
  std::vector<Channel*> take_closing() { return std::exchange(closing_, {}); }

 private:
  WakeupSignal& wakeup_;
  std::function<void(const Channel&)> wake_peer_;
  std::atomic<bool> slow_progress_{false};
  // Declared before the queues below, so that the CQs outlive them.
  std::deque<Rail> rails_;
  size_t receive_buffer_count_ = 0;
  uint32_t inline_size_ = 0;
  SendPool send_pool_;
  Srq srq_;
  ZcopyOps zcopy_ops_;
  std::vector<Channel*> closing_;
  std::vector<RmaConnection*> open_batches_;
  InlineSend inline_send_;
};

}  // namespace xe::ib
