// The connection to one peer: a lane for packets and reads on the first rail, and one for reads on
// each further rail.
#pragma once

#include <list>

#include "transport/ib/commons.hpp"
#include "transport/transport.hpp"

namespace xe::ib {

class Channel final : public transport::Channel, private LaneOwner {
 public:
  Channel(Commons& commons, const wire::Address& peer);

  const wire::Address& peer() const { return peer_; }

  // For the connector, until it has ended the handshake. `earlier` counts the endpoint's channels.
  // A channel that could not be prepared holds nothing, and may be tried again.
  Result<Offer> prepare(size_t earlier);
  Status join(const Offer& own, const Offer& peer);
  uint32_t queue_pair() const { return queue_pair_; }

  // The rest is for the polling thread.
  bool send(const wire::Header& header, Bytes body, Bytes payload) override;
  Status send_zcopy(const wire::Header& header, const gpu::Span& payload,
                    transport::Completion& completion) override;
  Result<transport::ReadGrant> grant_read(const gpu::Span& memory) override;
  transport::ReadStart read(const wire::RemoteBuffer& from, uint64_t offset, const gpu::Span& into,
                            transport::Completion& completion) override;
  void disconnect(Error why) override;

  bool has_listener() const { return listener_ != nullptr; }
  bool is_connecting() const { return state_ == State::connecting; }
  bool is_open() const { return state_ == State::open; }
  void attach(transport::ChannelHandler& listener);
  void open();

  // The peer's packet, or its goodbye, which is an empty one.
  void receive(const ibv_wc& completion) {
    const std::byte* packet = ReceiveBuffer::of(completion).data();
    if (completion.status != IBV_WC_SUCCESS || completion.byte_len < sizeof(wire::Header) ||
        abandoned_) [[unlikely]] {
      return receive_other(completion);
    }
    listener_->deliver(*reinterpret_cast<const wire::Header*>(packet),
                       {packet + sizeof(wire::Header), completion.byte_len - sizeof(wire::Header)});
  }
  // Where the NIC has no shared receive queue.
  void repost(ReceiveBuffer& buffer);

  // Every few seconds.
  void tick();
  bool drained();

  // A channel ends in three steps. end() refuses further work. halt() fails the queue pair and
  // posts a marker, whose completion follows the last packet received. close() destroys the queue
  // pairs, and then tells the transfers and the listener.
  void end(Error why, Refusal notice = Refusal::gave_up);
  Refusal notice() const { return notice_; }  // What the peer should be told, if anything.
  bool needs_halt() const { return state_ == State::ending; }
  void halt();
  bool can_close() const;
  void close();

  // While the link is destroyed.
  void say_goodbye();
  void hear_goodbye() { heard_goodbye_ = true; }
  Refusal unsaid_goodbye() const;

 private:
  enum class State : uint8_t { connecting, open, ending, halted, closed };

  void completed(Lane& lane, const Load& load, ibv_wc_status status) override;
  void receive_other(const ibv_wc& completion);
  bool send_any(const wire::Header& header, Bytes body, Bytes payload);
  bool send_buffered(const wire::Header& header, Bytes body, Bytes payload);
  SendBuffer* take_buffer();
  void give_back(SendBuffer* buffer);
  bool post_packet(std::span<ibv_sge> parts, const Load& load);
  bool post_failed(int result);
  int probe();
  void break_on(const Lane& lane, ibv_wc_status status);

  Status register_rails(const gpu::Span& memory, mr::Access access, Transfer& into);
  void post_reads();
  Lane* least_busy(size_t rails);
  void drop_rail(Lane& lane, const Error& why);

  Commons& commons_;
  transport::ChannelHandler* listener_ = nullptr;
  size_t inline_limit_ = 0;      // Zero unless open.
  size_t few_limit_ = 0;         // Of those packets, the largest that copy_few_bytes can fill.
  ReceiveBuffers own_receives_;  // Outlives the lane that receives into it.
  Lane first_;
  uint32_t last_packet_ = 0;  // Its number on the first lane.
  State state_ = State::connecting;
  bool abandoned_ = false;
  bool heard_goodbye_ = false;
  Refusal notice_ = Refusal::none;
  uint8_t ticks_halted_ = 0;
  uint32_t queue_pair_ = 0;
  uint32_t beacon_key_ = 0;
  uint64_t beacon_ = 0;
  size_t buffers_held_ = 0;
  std::list<Piece> unposted_;
  Error why_;
  wire::Address peer_;
  std::vector<Lane> further_;
};

}  // namespace xe::ib
