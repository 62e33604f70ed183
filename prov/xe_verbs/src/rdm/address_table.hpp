// The contents of an address vector. An entry is all that an unconnected peer costs.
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
    // An entry for this endpoint has come or gone.
    virtual void on_address_changed(fi_addr_t number, uint64_t endpoint) = 0;

   protected:
    ~Observer() = default;
  };

  // Takes the lowest free number.
  fi_addr_t insert(const wire::Address& address);
  bool remove(fi_addr_t number);
  size_t size() const { return entries_.size(); }

  // The address as it was inserted; null for a number that is not in use.
  const wire::Address* find(fi_addr_t number) const;
  fi_addr_t number_of(uint64_t endpoint) const;

  // The endpoint's own address. A service is looked up at its first use, which fails with
  // FI_EAGAIN until it answers or the connect timeout has passed.
  Result<wire::Address> resolve(fi_addr_t number);

  std::vector<Observer*> observers;

 private:
  void index(fi_addr_t number);
  void notify(fi_addr_t number, uint64_t endpoint);

  std::deque<wire::Address> entries_;  // A free entry has no magic.
  std::set<fi_addr_t> free_;
  boost::unordered_flat_map<uint64_t, fi_addr_t> by_endpoint_;
  std::multimap<uint64_t, fi_addr_t> duplicates_;
  std::map<fi_addr_t, Clock::time_point> first_lookups_;
  std::map<fi_addr_t, wire::Address> resolved_services_;
};

}  // namespace xe::rdm
