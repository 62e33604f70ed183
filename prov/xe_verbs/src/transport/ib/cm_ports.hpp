// The connection manager's UD QPs, one on each rail.
#pragma once

#include <deque>

#include "transport/ib/rc_qp.hpp"
#include "transport/ib/ud_qp.hpp"

namespace xe::ib {

// It is used only on the async thread or under with_async_blocked.
class CmPorts {
 public:
  using ReceiveCallback = std::function<void(size_t rail, const UdQp::Datagram&)>;

  // The async thread then calls `on_receive` for each datagram.
  Status start(const std::deque<Rail>& rails, const ReceiveCallback& on_receive) {
    for (const Rail& rail : rails) {
      UdQp& ud_qp = ud_qps_.emplace_back();
      Status started = ud_qp.start(rail, [on_receive, index = rail.index()](const auto& datagram) {
        on_receive(index, datagram);
      });
      if (!started) return started;
      RailInfo& info = own_rails_.rails[own_rails_.count++] = describe_rail(rail);
      info.ud_qp_num = ud_qp.qp_num();
    }
    return {};
  }

  UdQp& at(size_t rail) { return ud_qps_[rail]; }
  std::deque<UdQp>& all() { return ud_qps_; }
  const RailList& own_rails() const { return own_rails_; }

 private:
  std::deque<UdQp> ud_qps_;
  RailList own_rails_;
};

}  // namespace xe::ib
