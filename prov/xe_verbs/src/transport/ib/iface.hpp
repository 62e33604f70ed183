// The verbs resources that all the channels of one endpoint share: its rails, its limit on QPs and
// its outstanding operations. UCX calls the same thing an interface.
#pragma once

#include <atomic>
#include <deque>

#include "transport/ib/zcopy_ops.hpp"
#include "util/wakeup_signal.hpp"

namespace xe::ib {

class Channel;
class RmaConnection;

// What a channel asks of the connection manager.
class Connector {
 public:
  virtual void request_connection(const Channel& channel) = 0;
  // Finds out whether the peer of a suspended channel is alive, without connecting to it.
  virtual void check_peer(const Channel& channel) = 0;
  // Hands back the main QP, which has been destroyed, perhaps after a `failure` of its path.
  virtual void on_drained(const Channel& channel, bool reconnects, bool failure) = 0;
  // Sends the channel's REJ, if it has one, and rejects the peer's messages from then on.
  virtual void disconnect(const Channel& channel) = 0;
  // Sends the peer a WAKE. It may be lost, so the caller repeats it while it waits.
  virtual void wake_peer(const Channel& channel) = 0;

 protected:
  ~Connector() = default;
};

// A prebuilt work request for inline sends. The driver copies an inline packet during
// ibv_post_send, so one of these serves all of an endpoint's channels.
class InlineSend {
 public:
  InlineSend();
  InlineSend(const InlineSend&) = delete;
  InlineSend& operator=(const InlineSend&) = delete;

  ibv_send_wr& of(const std::byte* packet, size_t size) {
    sge_.addr = reinterpret_cast<uintptr_t>(packet);
    sge_.length = size;
    return request_;
  }

 private:
  ibv_send_wr request_{};
  ibv_sge sge_{};
};

class Iface {
 public:
  // `forget_qp` is told of a channel whose main QP is about to be destroyed.
  Iface(WakeupSignal& wakeup, Connector& connector, std::function<void(const Channel&)> forget_qp);
  Iface(const Iface&) = delete;
  Iface& operator=(const Iface&) = delete;
  ~Iface();

  // Opens a rail on each port, and prepares the first for packets. If a later rail fails, the
  // endpoint goes on with those before it.
  Status start(const std::vector<Port>& ports);

  // The list does not change after start(), so any thread may read it.
  std::deque<Rail>& rails() { return rails_; }
  const std::deque<Rail>& rails() const { return rails_; }

  // Wakes the polling thread if it sleeps. Any thread may call it.
  void wake_poller() { wakeup_.notify(); }

  // Asks the domain's service thread to poll. Any thread may call it.
  void wake_service() { wakeup_.service().request(); }

  // Makes the next poll take its slow path, which looks beyond the CQs. Any thread may call it.
  void request_slow_progress() {
    slow_progress_ = true;
    wake_poller();
  }

  // How many RC QPs this endpoint may have on one rail, and how many more fit on its fullest. Any
  // thread may call these.
  size_t qp_limit() const;
  size_t free_qps() const;
  // Has the polling thread close idle connections.
  void report_qp_shortage();

  // These three are called only on the async thread or under with_async_blocked.
  //
  // Creates the rail's packet buffers and SRQ, unless it has them.
  Status prepare_for_packets(Rail& rail);
  // Queues are most of the memory that a peer costs, so only the first few peers get deep ones.
  bool take_deep_queue();
  // The NIC has refused a QP, so the number that the rail has now becomes the limit. Returns false
  // if that would be too few.
  bool lower_qp_limit(const Rail& rail);

  // Everything from here on is called only by the polling thread.
  bool slow_progress_requested() const { return slow_progress_.load(std::memory_order_relaxed); }
  // The exchange also acquires what the requesting thread wrote before its request.
  void clear_slow_progress_request() { slow_progress_.exchange(false); }
  bool take_qp_shortage() {
    return is_short_of_qps_.load(std::memory_order_relaxed) && is_short_of_qps_.exchange(false);
  }

  ZcopyOps& zcopy_ops() { return zcopy_ops_; }
  InlineSend& inline_send() { return inline_send_; }
  Connector& connector() { return connector_; }
  void forget_qp(const Channel& channel) { forget_qp_(channel); }

  // From now on no NIC is given device memory.
  void disable_p2p() { has_p2p_ = false; }
  Status check_p2p(const gpu::Span& memory) const;
  Result<mr::MrRef> register_span(Rail& rail, const gpu::Span& memory, mr::Access access) const;
  // Registers `memory` on up to `op.rails` NICs from that of `first_rail` on, stopping at the first
  // failure, and fills in the operation's local side. It fails only if the first NIC does.
  Status register_rails(const gpu::Span& memory, size_t first_rail, ZcopyOp& op);

  // Has the next poll close the connection's batches.
  void add_open_batch(RmaConnection& connection) {
    open_batches_.push_back(&connection);
    request_slow_progress();
  }
  std::vector<RmaConnection*>& open_batches() { return open_batches_; }

  // Queues a channel for the slow path, which takes it through the steps of draining.
  void add_closing(Channel& channel) {
    closing_.push_back(&channel);
    request_slow_progress();
  }
  // Queues it again, to wait for a completion or a tick.
  void keep_closing(Channel& channel) { closing_.push_back(&channel); }
  std::vector<Channel*> take_closing() { return std::exchange(closing_, {}); }
  size_t closing_count() const { return closing_.size(); }

 private:
  WakeupSignal& wakeup_;
  Connector& connector_;
  std::function<void(const Channel&)> forget_qp_;
  std::atomic<bool> slow_progress_{false};
  std::atomic<bool> is_short_of_qps_{false};
  bool has_p2p_ = true;
  // Declared before the queues below, so that the CQs outlive them.
  std::deque<Rail> rails_;
  BufferCounts buffer_counts_;
  size_t deep_queues_ = 0;
  // This process's share of a NIC's QPs, and the most that the NIC has been found to allow.
  size_t process_qps_ = 0;
  std::atomic<size_t> observed_qp_limit_{SIZE_MAX};
  ZcopyOps zcopy_ops_;
  std::vector<Channel*> closing_;
  std::vector<RmaConnection*> open_batches_;
  InlineSend inline_send_;
};

}  // namespace xe::ib
