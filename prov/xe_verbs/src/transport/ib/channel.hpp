// The connection to one peer. Its main RC QP, on the first rail, carries every packet and a share
// of the RDMA reads. Each other rail has an extra RC QP, which carries only reads.
//
// channel.cpp has the life cycle, channel_send.cpp the packets, and channel_rdma_read.cpp the
// reads. Direct RMA has QPs of its own; see rma_connection.hpp.
#pragma once

#include <list>

#include "transport/ib/iface.hpp"
#include "transport/ib/region_mrs.hpp"
#include "transport/ib/rma_connection.hpp"

namespace xe::ib {

// The connection manager owns each channel, and keeps it until the transport is destroyed.
class Channel final : public transport::Channel, private transport::RmaChannel, private RcQpOwner {
 public:
  Channel(Iface& iface, const wire::Address& peer);

  const wire::Address& peer() const { return peer_; }

  // Creates the QPs and returns what the peer needs to connect to them. `earlier` is the number of
  // the endpoint's channels that already have QPs. After a failure the channel holds nothing, and
  // the call may be repeated.
  //
  // Only the connection manager calls this and connect(), and only during the handshake.
  Result<ConnectionInfo> create_qps(size_t earlier);
  // Moves the QPs to ready-to-send. An extra QP is closed if it fails or the peer lacks its rail.
  Status connect(const ConnectionInfo& own, const ConnectionInfo& peer);
  // Returns the number of the main QP, by which receive completions find this channel.
  uint32_t qp_num() const { return qp_num_; }

  // Everything from here on is called only by the polling thread.
  bool send(const wire::Header& header, Bytes body, Bytes payload) override;
  Status send_zcopy(const wire::Header& header, const gpu::Span& payload,
                    transport::Completion& completion) override;
  Result<transport::ReadGrant> grant_read(const gpu::Span& memory) override;
  transport::ReadStart read(const wire::RemoteBuffer& from, uint64_t offset, const gpu::Span& into,
                            transport::Completion& completion) override;
  transport::RmaChannel* rma() override { return this; }
  bool wake_peer() override {
    if (is_established()) iface_.wake_peer(*this);
    return is_established();
  }
  void disconnect(Error why) override;

  bool has_handler() const { return handler_ != nullptr; }
  bool is_connecting() const { return state_ == State::connecting; }
  bool is_established() const { return state_ == State::established; }
  // Sets the handler that gets this channel's packets and learns of its loss.
  void attach(transport::ChannelHandler& handler);
  // Allows sends and reads, once the handshake has shown that the peer can receive.
  void establish();

  // Handles a receive completion by passing its packet to the handler. The caller reposts the
  // buffer.
  void receive(const ibv_wc& completion) {
    const std::byte* packet = ReceiveBuffer::of(completion).data();
    if (completion.status != IBV_WC_SUCCESS || completion.byte_len < sizeof(wire::Header) ||
        discard_packets_) [[unlikely]] {
      return receive_slow(completion);
    }
    handler_->deliver(*reinterpret_cast<const wire::Header*>(packet),
                      {packet + sizeof(wire::Header), completion.byte_len - sizeof(wire::Header)});
  }
  // Reposts a buffer to the main QP's own receive queue. It is used only where the NIC has no SRQ.
  void repost(ReceiveBuffer& buffer);

  // Posts a keep-alive, unless a signalled request is already outstanding and would reveal a dead
  // peer anyway. The transport calls it every few seconds.
  void on_timer();
  // Returns whether the peer's NIC has acknowledged every packet, or the channel is not
  // established.
  bool drained();

  // A channel closes in three steps, so that packets which have already arrived are delivered
  // before the loss is reported:
  // 1. begin_close() refuses further sends and reads. The peer will get a REJ with `reject_reason`,
  //    unless that is `none`.
  // 2. move_qp_to_error() fails the main QP and posts a marker request, whose completion follows
  //    that of the last packet received.
  // 3. Once can_close(), finish_close() destroys the QPs, fails the unfinished operations, and
  //    tells the handler.
  void begin_close(Error why, RejectReason reject_reason = RejectReason::aborted);
  RejectReason reject_reason() const { return reject_reason_; }
  bool qp_needs_error_state() const { return state_ == State::closing; }
  void move_qp_to_error();
  bool can_close() const;
  void finish_close();

  // Sends a DREQ, which is an empty send behind the last packet. This and the next two functions
  // are used while the transport is destroyed.
  void send_dreq();
  void note_dreq_received() { dreq_received_ = true; }
  // Returns the reason for the REJ that the peer must get because no DREQ has reached it, or
  // `none`.
  RejectReason final_reject_reason() const;

 private:
  enum class State : uint8_t { connecting, established, closing, qp_error, closed };

  void completed(RcQp& qp, const WrResources& resources, ibv_wc_status status) override;
  void receive_slow(const ibv_wc& completion);
  bool send_slow(const wire::Header& header, Bytes body, Bytes payload);
  bool send_buffered(const wire::Header& header, Bytes body, Bytes payload);
  SendBuffer* take_buffer();
  void release(SendBuffer* buffer);
  bool post_packet(std::span<ibv_sge> parts, const WrResources& resources);
  bool post_failed(int result);
  int post_keepalive();
  void close_on_error(const RcQp& qp, ibv_wc_status status);

  Result<transport::RmaSetup> offer_rma() override { return rma_connection().offer(); }
  Result<transport::RmaSetup> accept_rma(Bytes offer) override {
    return rma_responder_.accept(iface_, offer);
  }
  Status connect_rma(Bytes answer) override { return rma_connection().connect(answer); }
  Result<wire::RemoteBuffer> expose(transport::ExposedRegion& region) override {
    return expose_region(region, iface_.rails());
  }
  Result<std::unique_ptr<transport::RemoteRegion>> open_region(
      const wire::RemoteBuffer& buffer, transport::RmaOrdering ordering,
      transport::InjectHandler& injects) override {
    return rma_connection().open_region(buffer, ordering, injects);
  }
  bool packets_have_arrived() override { return drained(); }
  RmaConnection& rma_connection();

  void post_reads();
  RcQp* least_busy(size_t rails);
  void drop_rail(RcQp& qp, const Error& why);

  Iface& iface_;
  transport::ChannelHandler* handler_ = nullptr;
  // The largest packet that is sent inline. It is zero unless the channel is established, so the
  // fast path needs no separate test of the state.
  size_t inline_limit_ = 0;
  // The largest inline packet that the fast path takes: one whose payload copy_few_bytes can copy.
  size_t fast_limit_ = 0;
  // Used only without an SRQ. It is declared first so that it outlives the QP that receives into
  // it.
  ReceiveBuffers own_receives_;
  RcQp main_qp_;
  // The number of the last packet among the main QP's work requests.
  uint32_t last_packet_ = 0;
  State state_ = State::connecting;
  // Set by disconnect(): packets that still arrive are not delivered.
  bool discard_packets_ = false;
  bool dreq_received_ = false;
  RejectReason reject_reason_ = RejectReason::none;
  uint8_t ticks_in_error_ = 0;
  uint32_t qp_num_ = 0;
  uint32_t keepalive_rkey_ = 0;
  uint64_t keepalive_addr_ = 0;
  // How many buffers of the endpoint's SendPool this channel has in flight.
  size_t buffers_held_ = 0;
  // The parts of RDMA reads that wait for room in a send queue.
  std::list<Slice> unposted_;
  Error why_;
  wire::Address peer_;
  // Element i is on rail i + 1.
  std::vector<RcQp> extra_qps_;
  // It is made for the first RMA to this peer.
  std::unique_ptr<RmaConnection> rma_connection_;
  RmaResponder rma_responder_;
};

}  // namespace xe::ib
