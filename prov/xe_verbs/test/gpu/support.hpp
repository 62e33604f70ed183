// What the tests of gpu/ share. Each test is a process of its own, and so chooses its own machine.
#pragma once

#include <criterion/criterion.h>
#include <criterion/parameterized.h>

#include <array>
#include <string>
#include <vector>

#include "../harness.hpp"
#include "common/bytes.hpp"
#include "gpu/buffer.hpp"
#include "gpu/copy.hpp"
#include "gpu/device.hpp"
#include "gpu/device_allocation.hpp"
#include "gpu/query_pointer.hpp"
#include "gpu/share.hpp"
#include "util/counters.hpp"
#include "ze_app.hpp"

namespace xe::gpu::test {

using namespace xe::test;

using Data = std::vector<uint8_t>;
using ze_app::counts;
using ze_app::pattern;
using ze_app::sim;

// The ways in which Intel's drivers differ.
struct Variant {
  const char* variables;
  // Why a default allocation cannot be sent as it is, if small and if too large for a pool. Null
  // where it can.
  const char* small_refusal;
  const char* large_refusal;
  bool exportable_exports;  // Whether one that the application asked to be exportable can.
};

constexpr std::array<Variant, 11> kVariants{{
    {"XE_SIM_PROFILE=max", nullptr, nullptr, true},
    {"XE_SIM_PROFILE=max XE_SIM_EXPORT_FD=caller XE_SIM_RELEASE=23.05", nullptr, nullptr, true},
    {"XE_SIM_PROFILE=max XE_SIM_RELEASE=22.43", "before 23.17", "before 23.17", false},
    {"XE_SIM_PROFILE=max XE_SIM_RELEASE=26.31", nullptr, nullptr, true},
    {"XE_SIM_PROFILE=max XE_SIM_POOLING=1 XE_SIM_RECYCLING=1", "pools", nullptr, true},
    {"XE_SIM_PROFILE=battlemage", "compressed", "compressed", true},
    {"XE_SIM_PROFILE=battlemage XE_SIM_RELEASE=26.09", "compressed", "compressed", true},
    {"XE_SIM_PROFILE=battlemage XE_SIM_RELEASE=25.40", "compressed", "compressed", false},
    {"XE_SIM_PROFILE=battlemage XE_SIM_DECOMPRESSION=1", "compressed", "compressed", true},
    {"XE_SIM_PROFILE=battlemage XE_SIM_COMPRESSION=0", "pools", nullptr, true},
    {"XE_SIM_PROFILE=battlemage XE_SIM_RELEASE=25.40 NEOReadDebugKeys=1 "
     "RenderCompressedBuffersEnabled=0",
     "pools", nullptr, true},
}};

// The indices of kVariants, for a ParameterizedTest.
criterion_test_params each_variant();

// The value, or an exception with the cause. Unlike an assertion it works in a child too.
template <class T>
T must(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().cause);
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

template <class T>
std::string cause_of(const Result<T>& result) {
  return result ? "success" : result.error().cause;
}

// Through the provider's copy engines.
Status copy(const Span& to, const Span& from);
void write(const Span& to, const Data& data);
Data read(const Span& from);

// As a NIC would see the span.
Data read_dmabuf(const Span& from);

}  // namespace xe::gpu::test
