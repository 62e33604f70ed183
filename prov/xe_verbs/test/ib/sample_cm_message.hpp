// A valid CM message, for the tests and the fuzzer to damage.
#pragma once

#include "transport/ib/cm_message.hpp"

// Returns a valid REQ.
inline xe::ib::CmMessage sample_cm_message() {
  xe::ib::CmMessage message;
  message.sender.endpoint = 3;
  message.sender.token = 4;
  message.sender.queue_pair = 17;
  message.header.type = xe::ib::CmType::req;
  message.header.to = {1, 2};
  message.header.from = xe::ib::identity(message.sender);
  message.info.generation = 1;
  message.info.qp.qp_num = 18;
  message.info.rails.count = 1;
  message.info.rails.rails[0] = {.ud_qp_num = 17, .mtu = 3, .max_rd_atomic = 16};
  return message;
}
