// Tests the parser of the connection manager's messages.
#include <criterion/criterion.h>

#include <vector>

#include "sample_cm_message.hpp"

using namespace xe;
using namespace xe::ib;

Test(cm_message, every_field_is_checked) {
  const CmMessage good = sample_cm_message();
  cr_assert(parse_cm_message(good.bytes()).has_value());
  for (size_t size = 0; size < sizeof good; ++size) {
    cr_assert(!parse_cm_message(good.bytes().first(size)));
  }
  const std::vector<void (*)(CmMessage&)> damages{
      [](CmMessage& g) { g.header.magic = 'Y'; },
      [](CmMessage& g) { g.header.type = CmType{10}; },
      [](CmMessage& g) { g.header.from.token = 9; },
      [](CmMessage& g) { g.sender.version = 9; },
      [](CmMessage& g) { g.sender.kind = wire::AddressKind::service; },
      [](CmMessage& g) { g.sender.queue_pair = 0; },
      [](CmMessage& g) { g.header.from_rail = 1; },
      [](CmMessage& g) { g.info.generation = 0; },
      [](CmMessage& g) { g.info.rails.count = 0; },
      [](CmMessage& g) { g.info.rails.count = 2; },
      [](CmMessage& g) { g.info.rails.count = kMaxRails + 1; },
      [](CmMessage& g) { g.info.qp.first_psn = kMax24Bit + 1; },
      [](CmMessage& g) { g.info.qp.qp_num = kMax24Bit + 1; },
      [](CmMessage& g) { g.info.rails.rails[0].mtu = 6; },
      [](CmMessage& g) { g.info.rails.rails[0].max_rd_atomic = 0; },
  };
  for (size_t i = 0; i < damages.size(); ++i) {
    CmMessage bad = good;
    damages[i](bad);
    cr_assert(!parse_cm_message(bad.bytes()), "damage %zu passed", i);
  }
}

Test(cm_message, only_the_endpoint_and_its_token_are_let_in) {
  CmHeader header = sample_cm_message().header;
  const Identity self = header.to;
  cr_assert(check_recipient(header, self) == RejectReason::none);
  cr_assert(check_recipient(header, {self.endpoint, self.token + 1}) ==
            RejectReason::unknown_endpoint);
  cr_assert(check_recipient(header, {self.endpoint + 1, self.token}) ==
            RejectReason::unknown_endpoint);
  header.version = 7;
  cr_assert(check_recipient(parse_cm_message(bytes_of(header))->header, self) ==
            RejectReason::version);
  header.type = CmType::rej;
  cr_assert(check_recipient(header, self) == RejectReason::none);
  cr_assert(explain_reject(header).cause.find("wire version 7") != std::string::npos);
}
