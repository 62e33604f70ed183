// How to reach the libfabric providers that FI_PROVIDER hides.
#pragma once

#include <cstdint>

namespace xe {

// libfabric's own layered providers pass this flag to fi_getinfo. It is in no public header, and
// has had this value from 1.9 on.
constexpr uint64_t kIncludeHidden = uint64_t{1} << 60;

}  // namespace xe
