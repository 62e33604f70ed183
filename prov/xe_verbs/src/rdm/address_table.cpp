// Implements the address table and the lookup of its service entries.
#include "rdm/address_table.hpp"

#include "rdm/named_service.hpp"
#include "util/settings.hpp"

namespace xe::rdm {

fi_addr_t AddressTable::insert(const wire::Address& address) {
  fi_addr_t number = entries_.size();
  if (free_.empty()) {
    entries_.push_back(address);
  } else {
    number = free_.extract(free_.begin()).value();
    entries_[number] = address;
  }
  if (address.kind == wire::AddressKind::endpoint) index(number);
  return number;
}

void AddressTable::index(fi_addr_t number) {
  const uint64_t endpoint = entries_[number].endpoint;
  if (!by_endpoint_.emplace(endpoint, number).second) duplicates_.emplace(endpoint, number);
  notify(number, endpoint);
}

void AddressTable::notify(fi_addr_t number, uint64_t endpoint) {
  for (Observer* observer : observers_) observer->on_address_changed(number, endpoint);
}

bool AddressTable::remove(fi_addr_t number) {
  if (find(number) == nullptr) return false;
  free_.insert(number);
  first_lookups_.erase(number);
  resolved_services_.erase(number);
  entries_[number].magic = 0;
  const uint64_t endpoint = entries_[number].endpoint;
  auto [duplicate, end] = duplicates_.equal_range(endpoint);
  if (number_of(endpoint) != number) {
    while (duplicate != end && duplicate->second != number) ++duplicate;
  } else if (duplicate != end) {
    by_endpoint_[endpoint] = duplicate->second;
  } else {
    by_endpoint_.erase(endpoint);
  }
  if (duplicate != end) duplicates_.erase(duplicate);
  notify(number, endpoint);
  return true;
}

const wire::Address* AddressTable::find(fi_addr_t number) const {
  const auto service = resolved_services_.find(number);
  if (service != resolved_services_.end()) return &service->second;
  return number < entries_.size() && entries_[number].magic != 0 ? &entries_[number] : nullptr;
}

fi_addr_t AddressTable::number_of(uint64_t endpoint) const {
  const auto found = by_endpoint_.find(endpoint);
  return found == by_endpoint_.end() ? FI_ADDR_NOTAVAIL : found->second;
}

Result<wire::Address> AddressTable::resolve(fi_addr_t number) {
  const wire::Address* entry = find(number);
  if (entry == nullptr) return fail(FI_EINVAL, "address {} is not in the address vector", number);
  if (entries_[number].kind == wire::AddressKind::endpoint) return entries_[number];

  const auto since = first_lookups_.try_emplace(number, Clock::now()).first->second;
  auto address = look_up_service(*entry);
  if (address) {
    first_lookups_.erase(number);
    resolved_services_[number] = std::exchange(entries_[number], *address);
    index(number);
    return address;
  }
  const Error& error = address.error();
  if (error.code != FI_EAGAIN)
    return fail(error.code, "{}: {}", wire::describe(*entry), error.cause);
  if (Clock::now() - since < settings().connect_timeout) return address;
  return fail(FI_ETIMEDOUT, "{} did not answer within FI_XE_VERBS_CONNECT_TIMEOUT: {}",
              wire::describe(*entry), error.cause);
}

}  // namespace xe::rdm
