#pragma once

#include "transport/ib/greeting.hpp"

// A request with nothing wrong with it.
inline xe::ib::Greeting sample_greeting() {
  xe::ib::Greeting greeting;
  greeting.sender.endpoint = 3;
  greeting.sender.token = 4;
  greeting.sender.queue_pair = 17;
  greeting.envelope.stage = xe::ib::Stage::request;
  greeting.envelope.to = {1, 2};
  greeting.envelope.from = xe::ib::identity(greeting.sender);
  greeting.offer.rail_count = 1;
  greeting.offer.rails[0] = {.queue_pair = 18, .mtu = 3, .reads = 16};
  return greeting;
}
