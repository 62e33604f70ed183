// Validates incoming CM messages, and turns a REJ into an error.
#include "transport/ib/cm_message.hpp"

#include <infiniband/verbs.h>

#include <algorithm>

namespace xe::ib {
namespace {

// QP numbers have 24 bits, and 0 and 1 are reserved for management.
bool is_valid_qp_num(uint32_t number) { return number > 1 && number <= kMax24Bit; }

bool is_valid_rail(const RailInfo& rail) {
  return is_valid_qp_num(rail.ud_qp_num) && rail.mtu >= IBV_MTU_256 && rail.mtu <= IBV_MTU_4096 &&
         rail.max_rd_atomic > 0;
}

bool is_valid_info(const ConnectionInfo& info) {
  const RailList& list = info.rails;
  return info.generation != 0 && is_valid(info.qp) && list.count > 0 && list.count <= kMaxRails &&
         std::all_of(list.rails.begin(), list.rails.begin() + list.count, is_valid_rail);
}

}  // namespace

bool is_valid(const QpId& qp) { return is_valid_qp_num(qp.qp_num) && qp.first_psn <= kMax24Bit; }

std::optional<CmMessage> parse_cm_message(Bytes bytes) {
  Bytes front = bytes;
  const auto header = take<CmHeader>(front);
  if (!header || header->magic != wire::kMagic) return std::nullopt;
  if (header->version == wire::kVersion && header->type > CmType::closed) return std::nullopt;
  if (!has_body(header->type) || header->version != wire::kVersion) {
    return CmMessage{*header, {}, {}};
  }
  const auto message = take<CmMessage>(bytes);
  if (!message || !bytes.empty()) return std::nullopt;
  const wire::Address& sender = message->sender;
  if (!wire::parse_address(bytes_of(sender)) || sender.kind != wire::AddressKind::endpoint ||
      identity(sender) != header->from || !sender.has_nic() || !is_valid_info(message->info) ||
      header->from_rail >= message->info.rails.count) {
    return std::nullopt;
  }
  return message;
}

RejectReason check_recipient(const CmHeader& header, const Identity& self) {
  if (header.type != CmType::rej && header.version != wire::kVersion) {
    return RejectReason::version;
  }
  return header.to == self ? RejectReason::none : RejectReason::unknown_endpoint;
}

CmMessage make_reject(const Identity& to, const Identity& from, RejectReason why) {
  return {{.reason = why, .to = to, .from = from}, {}, {}};
}

Error explain_reject(const CmHeader& reject) {
  if (reject.version != wire::kVersion) {
    return {FI_ECONNREFUSED,
            fmt::format("the peer speaks wire version {}, this xe_verbs speaks version {}",
                        reject.version, wire::kVersion)};
  }
  switch (reject.reason) {
    case RejectReason::unknown_endpoint:
      return {FI_ECONNREFUSED,
              "no endpoint has that address: the peer has restarted, or the address is damaged"};
    case RejectReason::no_resources:
      return {FI_ECONNREFUSED,
              "the peer could not set up a queue pair: see its output, and its ulimit -l"};
    case RejectReason::aborted:
      return {FI_ECONNRESET, "the peer has given this connection up"};
    case RejectReason::closed:
      return {FI_ESHUTDOWN, "the peer has closed its endpoint"};
    default:
      return {FI_ECONNREFUSED, "the peer refused the connection"};
  }
}

}  // namespace xe::ib
