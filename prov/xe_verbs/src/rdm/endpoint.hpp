// RdmEndpoint is the protocol half of a reliable-datagram endpoint. It owns the transports, the
// peers and the receiver, and makes progress on them. fi::Endpoint is the libfabric object around
// it.
#pragma once

#include <atomic>
#include <memory>
#include <unordered_map>
#include <vector>

#include "rdm/address_table.hpp"
#include "rdm/receiver.hpp"

namespace xe::rdm {

class RdmEndpoint final : private AddressTable::Observer {
 public:
  RdmEndpoint(DomainResources& resources, EpOptions options);
  RdmEndpoint(const RdmEndpoint&) = delete;
  RdmEndpoint& operator=(const RdmEndpoint&) = delete;
  ~RdmEndpoint();

  // Opens the transports. The endpoint's address is final once this has returned.
  // If `nic` names one, the endpoint uses that NIC alone.
  Status open(const std::string& nic = {});
  const wire::Address& address() const { return self_; }
  void use_addresses(AddressTable& table);

  EpContext& ep() { return ep_; }
  Receiver& receiver() { return receiver_; }

  // Returns the peer at an address-vector index that has been used before, or null if peer_at()
  // must look it up.
  Peer* known_peer(fi_addr_t number) const {
    return number < numbers_ ? by_number_[number] : nullptr;
  }
  // Returns the peer at an address-vector index, creating it on first use. It does not connect.
  Result<Peer*> peer_at(fi_addr_t number);
  // Returns whether the shared-memory transport serves that peer. Both ends come to the same
  // answer.
  bool shares_memory_with(const wire::Address& address) const {
    return address.node == self_.node && shm_transport_ && !(address.flags & wire::kNoSharedMemory);
  }
  bool uses_fallback() const { return self_.flags & wire::kFallback; }
  void disable_p2p() {
    if (network_) network_->disable_p2p();
  }
  // Starts connecting to the peer, unless that has been done. Fails, naming the peer, if it is lost
  // or unreachable.
  Status connect(Peer& peer);

  // Polls the transports, and runs any deferred work. Returns whether anything happened.
  bool progress() {
    bool worked = false;
    if (shm_transport_) worked |= shm_transport_->poll();
    if (network_) worked |= network_->poll();
    if (has_slow_work()) [[unlikely]]
      worked |= progress_slow();
    return worked;
  }

  // Asks the transports to signal the domain's wake-up at the next arrival.
  void arm();
  // Returns false while there is work that only polling can finish.
  bool can_sleep() const {
    return !ep_.requests().has_runnable() && !ep_.has_pending_peers() &&
           !ep_.has_transfers_in_flight();
  }

  // Cancels the posted receive that has this context. Returns whether there was one.
  bool cancel(void* context);
  Grantor& grantor() { return ep_.grantor(); }
  void on_region_closed(const Region& region);
  // Returns the number of unfinished operations and queued control packets.
  size_t pending() const;
  // Returns whether everything that the application regards as sent has left this process.
  bool is_drained();
  // Until the result is destroyed, wakes the peers that may have to make room for our notices.
  std::vector<AwaitedPeer::Wait> await_notified_peers();

 private:
  // Gives each incoming connection of one transport its Peer.
  class PeerAcceptor final : public transport::Acceptor {
   public:
    PeerAcceptor(RdmEndpoint& rdm, bool local) : endpoint_(rdm), local_(local) {}
    transport::ChannelHandler& accept(const wire::Address& address,
                                      transport::Channel& channel) override;

   private:
    RdmEndpoint& endpoint_;
    bool local_;
  };

  Status open_network(const std::string& nic);
  bool has_slow_work() const {
    return ep_.requests().has_work() || ep_.has_pending_peers() || ep_.awaits_peers() ||
           timer_fired_.load(std::memory_order_relaxed);
  }
  bool progress_slow();
  void wake_late_peers(bool will_sleep);
  void on_timer();
  Peer& peer_for(const wire::Address& address);
  Result<transport::Transport*> transport_to(const wire::Address& address) const;
  void on_address_changed(fi_addr_t number, uint64_t endpoint) override;

  // The order of the members matters. They are destroyed from the last: transports first, so that
  // nothing calls back, then receives, requests and peers.
  wire::Address self_;
  std::unordered_map<uint64_t, std::unique_ptr<Peer>> peers_;
  EpContext ep_;
  Receiver receiver_{ep_};
  std::vector<Peer*> by_number_;
  size_t numbers_ = 0;  // Its size, which the vector would compute in each fast path.
  AddressTable* table_ = nullptr;
  // The peers that had a posted receive but no connection when the timer last fired.
  std::vector<Peer*> awaited_;
  std::string why_no_verbs_;
  std::string why_no_fallback_;
  PeerAcceptor shm_acceptor_{*this, true};
  PeerAcceptor network_acceptor_{*this, false};
  std::unique_ptr<transport::Transport> shm_transport_;
  // It reaches other nodes: over verbs, or else through the fallback provider.
  std::unique_ptr<transport::Transport> network_;
  // The async thread sets this, and the next poll then runs on_timer().
  std::atomic<bool> timer_fired_{false};
  AsyncHandler timer_;
};

}  // namespace xe::rdm
