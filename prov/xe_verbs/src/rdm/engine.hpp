// One endpoint's protocol: its links, its peers, and their progress.
#pragma once

#include <atomic>
#include <memory>
#include <unordered_map>
#include <vector>

#include "rdm/address_table.hpp"
#include "rdm/receiver.hpp"

namespace xe::rdm {

class Engine final : private AddressTable::Observer {
 public:
  explicit Engine(Commons& commons);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  // Opens the links; from then on the address is final.
  Status open();
  const wire::Address& address() const { return self_; }
  void use_addresses(AddressTable& table);

  Workshop& shop() { return shop_; }
  Receiver& receiver() { return receiver_; }

  // Null where peer_at() must be asked.
  Peer* known_peer(fi_addr_t number) const {
    return number < by_number_.size() ? by_number_[number] : nullptr;
  }
  Result<Peer*> peer_at(fi_addr_t number);
  // Both ends come to the same answer.
  bool shares_memory_with(const wire::Address& address) const {
    return address.node == self_.node && local_link_ && !address.verbs_only;
  }
  // Connects on first use. Fails, naming the peer, if it is gone or out of reach.
  Status connect(Peer& peer);

  // Returns whether anything happened.
  bool progress() {
    bool worked = false;
    if (local_link_) worked |= local_link_->poll();
    if (verbs_link_) worked |= verbs_link_->poll();
    if (has_chores()) [[unlikely]]
      worked |= do_chores();
    return worked;
  }

  // Asks for the wakeup at the next arrival.
  void arm();
  // False while there is work that only polling finishes.
  bool can_sleep() const {
    return !shop_.tasks.has_runnable() && shop_.congested.empty() && shop_.reads == 0;
  }

  bool cancel(void* context);
  void on_closed(const Region& region);
  size_t pending() const;
  // Whether everything that the application was told is sent has left.
  bool is_drained();

 private:
  class Entrance final : public transport::Acceptor {
   public:
    Entrance(Engine& engine, bool local) : engine_(engine), local_(local) {}
    transport::ChannelHandler& accept(const wire::Address& address,
                                      transport::Channel& channel) override;

   private:
    Engine& engine_;
    bool local_;
  };

  bool has_chores() const {
    return shop_.tasks.has_work() || !shop_.congested.empty() ||
           tick_.load(std::memory_order_relaxed);
  }
  bool do_chores();
  void keep_house();
  Peer& peer_for(const wire::Address& address);
  Result<transport::Transport*> link_to(const wire::Address& address) const;
  void on_address_changed(fi_addr_t number, uint64_t endpoint) override;

  // Destroyed in this order, from the last: links, receives, tasks, peers.
  wire::Address self_;
  std::unordered_map<uint64_t, std::unique_ptr<Peer>> peers_;
  Workshop shop_;
  Receiver receiver_{shop_};
  std::vector<Peer*> by_number_;
  AddressTable* table_ = nullptr;
  std::vector<Peer*> awaited_;  // Had a receive posted, and no connection, at the last tick.
  std::string why_no_verbs_;
  Entrance local_entrance_{*this, true};
  Entrance verbs_entrance_{*this, false};
  std::unique_ptr<transport::Transport> local_link_;
  std::unique_ptr<transport::Transport> verbs_link_;
  std::atomic<bool> tick_{false};
  AsyncHandler ticker_;
};

}  // namespace xe::rdm
