// The other end of a peer's RmaConnection. These QPs never post anything.
#pragma once

#include <list>

#include "transport/ib/control_packet.hpp"
#include "transport/ib/iface.hpp"
#include "transport/rma.hpp"

namespace xe::ib {

// One side's RMA QPs, as an offer or an answer carries them. Element i is at position i.
struct RmaQpList {
  static Result<RmaQpList> unpack(Bytes bytes);
  transport::RmaSetup pack() const { return {bytes_of(*this).begin(), bytes_of(*this).end()}; }

  uint32_t count = 0;
  std::array<QpId, kMaxRails> qps{};
};

class RmaResponder final : private RcQpOwner {
 public:
  // Replaces the QPs with new ones that are connected to those of the offer.
  Result<transport::RmaSetup> accept(Iface& iface, const Route& route, Bytes offer);
  bool is_open() const { return !qps_.empty(); }

  // Destroys the QPs, once the peer has destroyed its own.
  void close();
  // Returns the next PSN that each of the QPs that were closed last had expected.
  const std::array<uint32_t, kMaxRails>& final_psns() const { return final_psns_; }

 private:
  void completed(RcQp& /*qp*/, const WrResources& /*resources*/,
                 ibv_wc_status /*status*/) override {}

  std::list<RcQp> qps_;
  std::array<uint32_t, kMaxRails> final_psns_{kUnknownPsn, kUnknownPsn, kUnknownPsn, kUnknownPsn};
};

}  // namespace xe::ib
