// The connection to one peer. Its main RC QP carries every packet and a share of the RDMA reads.
// The channel outlives its QPs: when they break, or are closed for being idle, it is suspended, and
// goes on where it stopped once the connection manager has made new ones.
//
// channel.cpp has the life cycle, channel_send.cpp and channel_receive.cpp the packets,
// channel_rdma_read.cpp the reads, and channel_watch.cpp keep-alives and idleness. Reads on other
// rails and direct RMA have QPs of their own; see extra_rails.hpp and rma_connection.hpp.
#pragma once

#include <list>

#include "transport/ib/extra_rails.hpp"
#include "transport/ib/receive_queue.hpp"
#include "transport/ib/region_mrs.hpp"
#include "transport/ib/rma_connection.hpp"
#include "transport/ib/send_log.hpp"

namespace xe::ib {

// The connection manager owns each channel, and keeps it until the transport is destroyed.
class Channel final : public transport::Channel,
                      private transport::RmaChannel,
                      private RcQpOwner,
                      private ControlSender {
 public:
  Channel(Iface& iface, const wire::Address& peer);

  const wire::Address& peer() const { return peer_; }

  // Only the connection manager calls these two, while the channel is suspended. The first replaces
  // the main QP, and describes it in `info`. After a failure of either there is no QP.
  Status create_main_qp(Rail& rail, ConnectionInfo& info);
  Status connect_main_qp(const RailInfo& rail, QpId peer);

  // Everything from here on is called only by the polling thread.
  bool send(const wire::Header& header, Bytes body, Bytes payload) override;
  Status send_zcopy(const wire::Header& header, const gpu::Span& payload,
                    transport::Completion& completion) override;
  Result<transport::ReadGrant> grant_read(const gpu::Span& memory) override;
  transport::ReadStart read(const wire::RemoteBuffer& from, uint64_t offset, const gpu::Span& into,
                            transport::Completion& completion) override;
  transport::RmaChannel* rma() override { return this; }
  bool wake_peer() override {
    if (is_established()) iface_.connector().wake_peer(*this);
    return is_established();
  }
  void disconnect(Error why) override;

  bool has_handler() const { return handler_ != nullptr; }
  // Sets the handler that gets this channel's packets and learns of its loss.
  void attach(transport::ChannelHandler& handler);
  // Has the connection manager connect the channel, unless it is connected.
  void request_connection();

  // These apply the connection manager's events.
  void on_qp_connected(Path path, const ConnectionInfo& peer);
  void establish();
  void on_drain_requested();
  void on_peer_closed(uint32_t its_packets_received);
  void on_peer_silent(Error why);

  bool is_established() const { return state_ == State::established; }
  bool awaits_rtu() const { return state_ == State::connected; }
  bool is_closed() const { return state_ == State::closed; }
  // Receive completions find this channel by these two. They are set by on_qp_connected().
  uint32_t qp_num() const { return qp_num_; }
  size_t rail_index() const { return route_.first.own; }
  uint32_t packets_received() const { return packets_received_; }

  // Handles a receive completion by passing its packet to the handler. The caller reposts the
  // buffer.
  void receive(const ibv_wc& completion) {
    if (completion.status != IBV_WC_SUCCESS || completion.byte_len < sizeof(wire::Header) ||
        discard_packets_) [[unlikely]] {
      return receive_slow(completion);
    }
    const std::byte* packet = ReceiveBuffer::of(completion).data();
    ++packets_received_;
    handler_->deliver(*reinterpret_cast<const wire::Header*>(packet),
                      {packet + sizeof(wire::Header), completion.byte_len - sizeof(wire::Header)});
  }
  // Reposts a buffer to the main QP's own receive queue. It is used only where the NIC has no SRQ.
  void repost(const ibv_wc& completion);

  // The transport calls this each second. If the peer has been silent while something waits for it,
  // and `may_probe`, it checks that the peer is alive and returns true.
  bool on_tick(bool may_probe);
  // Returns whether every packet is known to have reached the peer, or the channel is lost.
  bool drained();
  // Returns when the channel was last seen in use, if it is idle enough to be suspended.
  std::optional<Clock::time_point> idle_since(Clock::time_point now, bool is_short_of_qps);
  void suspend_idle();

  // Ends the channel for good. The peer will get a REJ with `reject_reason`, unless that is `none`.
  void begin_close(Error why, RejectReason reject_reason = RejectReason::aborted);
  RejectReason reject_reason() const { return reject_reason_; }
  // Both closing and suspending first drain the QPs, so that packets which have arrived are
  // delivered. This takes the next step of that, and returns whether it was the last.
  bool progress_draining(bool tick);

  // Sends a DREQ, which is an empty send behind the last packet. This and the next two functions
  // are used while the transport is destroyed.
  void send_dreq();
  void note_dreq_received() { dreq_received_ = true; }
  // Returns the reason for the REJ that the peer must get because no DREQ has reached it, or
  // `none`.
  RejectReason final_reject_reason() const;

 private:
  // The main QP is the connection manager's while the channel is suspended, and ours otherwise.
  enum class State : uint8_t { suspended, connected, established, draining, qp_error, closed };

  void set_state(State state);
  void drop_received(uint32_t peers_count);
  void begin_draining();
  void move_qps_to_error();
  void close_qps(const Error& why);
  void close_responders();
  void finish_close(const Error& why);
  void finish_suspend();
  void completed(RcQp& qp, const WrResources& resources, ibv_wc_status status) override;
  void on_qp_error(ibv_wc_status status);
  void on_path_failed(const Error& why);

  void receive_slow(const ibv_wc& completion);
  void on_control(const ControlPacket& packet);

  void update_fast_path();
  bool takes_packets();
  bool send_in_parts(const wire::Header& header, Bytes body, Bytes payload);
  bool post_few_bytes(const wire::Header& header, Bytes body, Bytes payload);
  bool send_slow(const wire::Header& header, Bytes body, Bytes payload);
  bool post_packet(Bytes head, Bytes body, Bytes payload);
  Status post_zcopy(Bytes header, const gpu::Span& payload, transport::Completion& completion);
  bool post_buffer(SendBuffer& buffer, uint32_t size, std::span<ibv_sge> parts, ZcopyOp* payload);
  void send_control(const ControlPacket& packet) override;
  void copy_ungatherable_payloads();
  void send_waiting();
  SendBuffer* take_buffer();
  void release(SendBuffer* buffer);
  bool post_failed(int result);
  void post_keepalive();

  Result<transport::RmaSetup> offer_rma() override;
  Result<transport::RmaSetup> accept_rma(Bytes offer) override {
    return rma_responder_.accept(iface_, route_, offer);
  }
  Status connect_rma(Bytes answer) override { return rma_connection().connect(answer); }
  Result<wire::RemoteBuffer> expose(transport::ExposedRegion& region) override {
    return expose_region(region, iface_, rail_index());
  }
  Result<std::unique_ptr<transport::RemoteRegion>> open_region(
      const wire::RemoteBuffer& buffer, transport::RmaOrdering ordering,
      transport::InjectHandler& injects) override {
    return rma_connection().open_region(buffer, ordering, injects);
  }
  bool packets_have_arrived() override { return drained(); }
  RmaConnection& rma_connection();

  ExtraRails& extra_rails();
  void post_reads();
  void repeat_reads(const std::vector<Slice>& slices);
  bool has_reads() const;

  Iface& iface_;
  transport::ChannelHandler* handler_ = nullptr;
  // The largest packet that the fast path takes. It is zero unless the channel is established and
  // needs no credits, so the fast path makes no separate test of those.
  size_t fast_limit_ = 0;
  // It is declared before the QP, so that it outlives the QP that receives into it.
  ReceiveQueue receive_queue_;
  RcQp main_qp_;
  SendLog log_;
  uint32_t packets_received_ = 0;
  // How many more packets the peer has room for. It is empty if the peer has an SRQ.
  std::optional<uint32_t> credits_;
  // How many buffers of the rail's SendPool this channel has in flight.
  size_t buffers_held_ = 0;

  State state_ = State::suspended;
  std::optional<Error> loss_;     // It is set once the channel is closing for good.
  bool discard_packets_ = false;  // Set by disconnect(): later packets are not delivered.
  bool dreq_received_ = false;
  bool wants_connection_ = false;
  bool path_has_failed_ = false;
  bool has_marker_ = false;
  bool has_told_cm_ = false;  // The connection manager knows of the loss.
  std::optional<bool> has_deep_queue_;
  RejectReason reject_reason_ = RejectReason::none;
  uint8_t ticks_in_error_ = 0;
  // How many connections in a row have broken before they carried anything of size.
  uint8_t early_failures_ = 0;
  uint32_t qp_num_ = 0;
  // The count of packets that the peer gave before this side had drained.
  std::optional<uint32_t> peers_final_count_;
  Clock::time_point established_at_;

  // What the timer and the search for idle channels saw last time.
  struct Watch {
    uint32_t received = 0;
    uint32_t silent_ticks = 0;
    uint32_t traffic = 0;
    bool has_carried_traffic = false;
    uint8_t transfers_interrupted = 0;
    Clock::time_point last_use;
  } watch_;

  // The parts of RDMA reads that wait for room in a send queue.
  std::list<Slice> unposted_;
  wire::Address peer_;
  Route route_;
  // These are made at the first large read, and for the first RMA to this peer.
  std::unique_ptr<ExtraRails> extra_rails_;
  std::unique_ptr<RmaConnection> rma_connection_;
  RmaResponder rma_responder_;
};

}  // namespace xe::ib
