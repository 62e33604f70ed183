// How each kernel driver describes a card. All throw Errno.
#pragma once

#include "uapi/i915.hpp"
#include "uapi/xe.hpp"

namespace xe::intel {

void answer(uapi::xe::DeviceQuery& query);
void answer(const uapi::i915::Query& query);
void answer(const uapi::i915::GetParam& query);

}  // namespace xe::intel
