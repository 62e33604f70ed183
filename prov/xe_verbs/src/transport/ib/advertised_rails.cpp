// An address has room for only 32 bits of the rails' link addresses, beside the first rail's GID.
// On InfiniBand they are the two LIDs. RoCE has no LIDs, and there they are the end of the second
// GID, which is the whole of an IPv4 address.
#include "transport/ib/advertised_rails.hpp"

namespace xe::ib {
namespace {

constexpr size_t kSubnetPrefix = 8;
constexpr size_t kGidEnd = 12;

bool share_prefix(const RailInfo& a, const RailInfo& b, size_t bytes) {
  return std::equal(a.gid.begin(), a.gid.begin() + bytes, b.gid.begin());
}

}  // namespace

void advertise_rails(const RailList& own, wire::Address& address) {
  const RailInfo& first = own.rails[0];
  const RailInfo& second = own.rails[1];
  address.gid = first.gid;
  address.lid = first.lid;
  address.queue_pair = first.ud_qp_num;
  if (own.count < 2) return;
  if (first.lid != 0 && second.lid != 0 && share_prefix(first, second, kSubnetPrefix)) {
    address.service_port = second.lid;
  } else if (first.lid == 0 && second.lid == 0 && share_prefix(first, second, kGidEnd)) {
    address.flags |= wire::kSecondGid;
    address.lid = second.gid[kGidEnd] << 8 | second.gid[kGidEnd + 1];
    address.service_port = second.gid[kGidEnd + 2] << 8 | second.gid[kGidEnd + 3];
  } else {
    return;
  }
  address.second_queue_pair = second.ud_qp_num;
}

RailList advertised_rails(const wire::Address& address) {
  RailList list{address.second_queue_pair != 0 ? 2U : 1U};
  RailInfo& first = list.rails[0];
  RailInfo& second = list.rails[1];
  first.gid = second.gid = address.gid;
  first.ud_qp_num = address.queue_pair;
  second.ud_qp_num = address.second_queue_pair;
  if (address.flags & wire::kSecondGid) {
    second.gid[kGidEnd] = address.lid >> 8;
    second.gid[kGidEnd + 1] = address.lid & 0xff;
    second.gid[kGidEnd + 2] = address.service_port >> 8;
    second.gid[kGidEnd + 3] = address.service_port & 0xff;
  } else {
    first.lid = address.lid;
    second.lid = address.service_port;
  }
  return list;
}

}  // namespace xe::ib
