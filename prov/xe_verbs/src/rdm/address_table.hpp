// The contents of an address vector. A peer that is never used costs only its entry here.
#pragma once

#include <rdma/fabric.h>

#include <boost/unordered/unordered_flat_map.hpp>
#include <deque>
#include <map>
#include <set>
#include <vector>

#include "util/async_thread.hpp"
#include "wire/address.hpp"

namespace xe::rdm {

class AddressTable {
 public:
  class Observer {
   public:
    // Called after entry `number`, which names `endpoint`, has been inserted or removed.
    virtual void on_address_changed(fi_addr_t number, uint64_t endpoint) = 0;

   protected:
    ~Observer() = default;
  };

  // Stores the address under the lowest free number, and returns that number.
  fi_addr_t insert(const wire::Address& address);
  bool remove(fi_addr_t number);
  size_t size() const { return entries_.size(); }

  // Returns the address as it was inserted, or null if the number is not in use.
  const wire::Address* find(fi_addr_t number) const;
  fi_addr_t number_of(uint64_t endpoint) const;

  // Returns the endpoint address of an entry. A service entry is looked up over TCP at its first
  // use, and the call fails with FI_EAGAIN until the service answers or the connect timeout passes.
  Result<wire::Address> resolve(fi_addr_t number);

  void add_observer(Observer& observer) { observers_.push_back(&observer); }
  void remove_observer(Observer& observer) { std::erase(observers_, &observer); }

 private:
  void index(fi_addr_t number);
  void notify(fi_addr_t number, uint64_t endpoint);

  std::deque<wire::Address> entries_;  // A free entry has no magic.
  std::set<fi_addr_t> free_;
  std::vector<Observer*> observers_;
  boost::unordered_flat_map<uint64_t, fi_addr_t> by_endpoint_;
  // Further entries for an endpoint that is in `by_endpoint_` already.
  std::multimap<uint64_t, fi_addr_t> duplicates_;
  // When each unanswered service lookup began, for the timeout.
  std::map<fi_addr_t, Clock::time_point> first_lookups_;
  // The service addresses that were inserted, for entries that now hold the endpoint's own.
  std::map<fi_addr_t, wire::Address> resolved_services_;
};

}  // namespace xe::rdm
