// Between the rig's two libraries. The loader's own table getters have the same names as a
// driver's, so a driver's cannot be in a library that is preloaded.
#pragma once

#include <level_zero/ze_api.h>

// Fills `table` from the function of Intel's driver that is named `getter`.
extern "C" [[gnu::visibility("default")]] ze_result_t xe_intel_fill_table(const char* getter,
                                                                          ze_api_version_t version,
                                                                          void* table) noexcept;
