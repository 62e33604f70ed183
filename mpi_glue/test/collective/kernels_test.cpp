// The embedded kernels, run through the provider on the simulated driver, and their host twin.
#include "kernels/kernels.hpp"

#include <criterion/criterion.h>
#include <sched.h>

#include <algorithm>
#include <cstdlib>

#include "reference.hpp"
#include "ze_app.hpp"

namespace {

using namespace xe::glue::kernels;
using reference::Bytes;

// kernels.suite also runs the reductions on Intel's driver, which xe-run has then chosen.
void use_simulator() {
  if (getenv("XE_SIM_INTEL") == nullptr) setenv("ZE_ENABLE_ALT_DRIVERS", XE_SIM_DRIVER_PATH, 1);
}

const Ops& process_ops() { return *fi_xe_verbs_get_process_ops(); }

Device* device_of(const ze_app::Gpu& gpu) { return process_ops().device_of_handle(gpu.device()); }

void finish(const xe::Result<Work*>& work) {
  cr_assert(work.has_value(), "%s", work.error().cause.c_str());
  int code = 0;
  while (*work != nullptr && (code = process_ops().test(*work)) == -FI_EAGAIN) sched_yield();
  cr_assert_eq(code, 0, "%s", process_ops().last_error());
}

// Both reduce into their last input, which is followed by bytes that must not change.
constexpr size_t kGuard = 64;

Bytes joined_with_guard(const std::vector<Bytes>& inputs) {
  Bytes all;
  for (const Bytes& input : inputs) all.insert(all.end(), input.begin(), input.end());
  all.resize(all.size() + kGuard, 0x5a);
  return all;
}

std::vector<const void*> starts(const uint8_t* first, const std::vector<Bytes>& inputs) {
  std::vector<const void*> pointers(inputs.size());
  for (size_t i = 0; i < inputs.size(); i++) pointers[i] = first + i * inputs[0].size();
  return pointers;
}

// The sign and payload of a NaN that arithmetic makes are the processor's choice.
template <class T>
void unify_nans(Bytes& bytes) {
  for (size_t i = 0; i < bytes.size() / sizeof(T); i++)
    if (std::isnan(reference::read<T>(bytes, i))) reference::write<T>(bytes, i, NAN);
}

Bytes comparable(Type type, Bytes bytes) {
  if (type == Type::complex_f32) unify_nans<float>(bytes);
  if (type == Type::complex_f64) unify_nans<double>(bytes);
  return bytes;
}

// Returns the result, having checked that host and device agree on every byte. The device's data
// starts `shift` bytes into an allocation.
Bytes reduce_on_both(const ze_app::Gpu& gpu, Reduction reduction, const std::vector<Bytes>& inputs,
                     size_t shift = 0) {
  const size_t size = inputs[0].size();
  const size_t last = (inputs.size() - 1) * size;
  const size_t count = size / size_of(reduction.type);
  Bytes host = joined_with_guard(inputs);
  const auto memory = gpu.alloc(shift + host.size());
  uint8_t* const first = memory.get() + shift;
  gpu.upload(first, host);
  void* const result = first + last;
  finish(
      reduce(process_ops(), device_of(gpu), reduction, starts(first, inputs), {&result, 1}, count));
  reduce_on_host(reduction, starts(host.data(), inputs), &host[last], count);
  host = comparable(reduction.type, host);
  cr_assert(comparable(reduction.type, gpu.download(first, host.size())) == host,
            "operation %d, type %d", static_cast<int>(reduction.operation),
            static_cast<int>(reduction.type));
  cr_assert_eq(std::count(host.end() - kGuard, host.end(), 0x5a), kGuard);
  return {host.begin() + last, host.end() - kGuard};
}

// Two inputs whose four fields take every combination of awkward values.
template <class T>
std::vector<Bytes> awkward_pairs() {
  const T huge = std::numeric_limits<T>::max();
  const T values[] = {0, -T{0}, 1, -2, huge, -huge, INFINITY, -INFINITY, NAN};
  constexpr size_t kBase = std::size(values);
  constexpr size_t kCount = kBase * kBase * kBase * kBase;
  std::vector<Bytes> inputs(2, Bytes(kCount * 2 * sizeof(T)));
  for (size_t i = 0; i < kCount; i++)
    for (size_t field = 0, digits = i; field < 4; field++, digits /= kBase)
      reference::write(inputs[field / 2], 2 * i + field % 2, values[digits % kBase]);
  return inputs;
}

std::vector<Run> random_runs(std::mt19937& random, int64_t unit) {
  std::vector<Run> runs(1 + random() % 9);
  const bool regular = random() % 2 == 0;
  for (size_t i = 0; i < runs.size(); i++)
    runs[i] = {(static_cast<int64_t>(i) * 6 - 20) * unit, (regular ? 3 : random() % 7) * unit};
  if (random() % 3 == 0) std::reverse(runs.begin(), runs.end());
  if (!regular) std::shuffle(runs.begin(), runs.end(), random);
  return runs;
}

}  // namespace

TestSuite(kernels, .init = use_simulator);

Test(kernels, every_operation_on_every_type_matches_the_reference) {
  const ze_app::Gpu gpu;
  uint64_t seed = 0;
  for (int type = 0; type <= static_cast<int>(Type::f64_f64); type++) {
    for (int operation = 0; operation <= static_cast<int>(Operation::limited_range_prod);
         operation++) {
      const Reduction reduction{static_cast<Operation>(operation), static_cast<Type>(type)};
      if (!is_defined(reduction)) continue;
      for (const auto& [input_count, count] :
           {std::pair{2, 1029}, {4, 272}, {3, 5}, {1, 9}, {16, 77}}) {
        std::vector<Bytes> inputs(input_count);
        for (Bytes& input : inputs) input = reference::values(reduction.type, count, seed++);
        cr_assert(reduce_on_both(gpu, reduction, inputs) == reference::reduce(reduction, inputs),
                  "operation %d, type %d, %d inputs", operation, type, input_count);
      }
    }
  }
}

Test(kernels, infinities_nans_and_signed_zeros_in_pairs_match_the_reference) {
  const ze_app::Gpu gpu;
  for (const Type type : {Type::complex_f32, Type::complex_f64, Type::f32_f32, Type::f64_f64}) {
    const auto inputs = needs_fp64(type) ? awkward_pairs<double>() : awkward_pairs<float>();
    for (const Operation operation :
         {Operation::sum, Operation::prod, Operation::limited_range_prod, Operation::minloc,
          Operation::maxloc}) {
      if (!is_defined({operation, type})) continue;
      cr_assert(reduce_on_both(gpu, {operation, type}, inputs) ==
                    comparable(type, reference::reduce({operation, type}, inputs)),
                "operation %d, type %d", static_cast<int>(operation), static_cast<int>(type));
    }
  }
}

// The simulator faults on an access that is less aligned than the kernel says.
Test(kernels, pairs_need_only_the_alignment_of_their_smaller_field) {
  const ze_app::Gpu gpu;
  alignas(16) const char base[32] = {};
  for (const auto& [type, alignment] : {std::pair{Type::complex_f32, 4},
                                        {Type::complex_f64, 8},
                                        {Type::i16_i32, 2},
                                        {Type::i32_i32, 4},
                                        {Type::i64_i32, 4},
                                        {Type::i64_i64, 8},
                                        {Type::f32_i32, 4},
                                        {Type::f32_f32, 4},
                                        {Type::f64_i32, 4},
                                        {Type::f64_f64, 8}}) {
    cr_assert(is_aligned(base + alignment, type) && is_aligned(base + size_of(type), type));
    cr_assert(!is_aligned(base + alignment / 2, type));
    const std::vector inputs{reference::values(type, 33, 1), reference::values(type, 33, 2)};
    for (const Operation operation : {Operation::sum, Operation::prod, Operation::maxloc}) {
      if (!is_defined({operation, type})) continue;
      cr_assert(reduce_on_both(gpu, {operation, type}, inputs, alignment) ==
                reference::reduce({operation, type}, inputs));
    }
  }
}

Test(kernels, scalars_need_only_their_own_alignment) {
  const ze_app::Gpu gpu;
  for (int number = 0; number <= static_cast<int>(Type::f64); number++) {
    const Reduction sum{Operation::sum, static_cast<Type>(number)};
    const std::vector inputs{reference::values(sum.type, 336, 1),
                             reference::values(sum.type, 336, 2)};
    for (const size_t shift : {size_t{0}, size_of(sum.type)}) {
      cr_assert(reduce_on_both(gpu, sum, inputs, shift) == reference::reduce(sum, inputs));
    }
  }
}

Test(kernels, logical_operations_write_the_given_truth) {
  const ze_app::Gpu gpu;
  for (const Type type : {Type::i8, Type::i16, Type::i32, Type::i64}) {
    std::vector<Bytes> inputs(3);
    for (size_t i = 0; i < inputs.size(); i++) inputs[i] = reference::values(type, 301, i);
    for (const Operation operation : {Operation::land, Operation::lor, Operation::lxor}) {
      Bytes wanted = reference::reduce({operation, type}, inputs);
      for (size_t at = 0; at < wanted.size(); at += size_of(type))
        if (wanted[at] == 1) std::fill_n(&wanted[at], size_of(type), 0xff);
      cr_assert(reduce_on_both(gpu, {operation, type, -1}, inputs) == wanted);
    }
  }
}

Test(kernels, any_number_of_inputs_reach_any_number_of_results) {
  const ze_app::Gpu gpu;
  constexpr size_t kSize = 21 * 12;
  for (const Reduction reduction :
       {Reduction{Operation::sum, Type::i32}, {Operation::minloc, Type::i64_i32}}) {
    const size_t count = kSize / size_of(reduction.type);
    const auto operands = gpu.alloc(kMaxInputs * kSize + kGuard);
    const auto room = gpu.alloc(kMaxInputs * kSize);
    std::vector<Bytes> inputs;
    while (inputs.size() < kMaxInputs) {
      inputs.push_back(reference::values(reduction.type, count, inputs.size()));
      gpu.upload(operands.get(), joined_with_guard(inputs));
      const Bytes result = reference::reduce(reduction, inputs);
      Bytes wanted(kMaxInputs * kSize);
      gpu.upload(room.get(), wanted);
      std::vector<void*> results;
      for (size_t at = 0; at < wanted.size(); at += kSize) {
        results.push_back(room.get() + at);
        std::copy(result.begin(), result.end(), &wanted[at]);
        finish(reduce(process_ops(), device_of(gpu), reduction, starts(operands.get(), inputs),
                      results, count));
        cr_assert(gpu.download(room.get(), wanted.size()) == wanted, "%zu inputs, %zu results",
                  inputs.size(), results.size());
      }
    }
  }
}

// Subnormals, ties, overflow, infinities and NaNs all occur.
Test(kernels, every_16_bit_value_rounds_to_nearest_even) {
  const ze_app::Gpu gpu;
  for (const Type type : {Type::f16, Type::bf16}) {
    const auto format = reference::format_of(type);
    for (const Operation operation : {Operation::sum, Operation::prod}) {
      std::vector<Bytes> inputs(2, Bytes(2 * 0x10000));
      for (uint32_t bits = 0; bits < 0x10000; bits++) {
        const auto other = static_cast<uint16_t>(bits * 40503);
        reference::write<uint16_t>(inputs[0], bits, bits);
        // Which of two NaNs survives is the processor's choice.
        reference::write<uint16_t>(inputs[1], bits, std::isnan(format.decode(other)) ? 1 : other);
      }
      const Bytes got = reduce_on_both(gpu, {operation, type}, inputs);
      const Bytes wanted = reference::reduce({operation, type}, inputs);
      for (size_t i = 0; i < 0x10000; i++) {
        const auto a = reference::read<uint16_t>(got, i);
        const auto b = reference::read<uint16_t>(wanted, i);
        if (a != b && !(std::isnan(format.decode(a)) && std::isnan(format.decode(b))))
          cr_assert_fail("element %zx is %x, not %x", i, a, b);
      }
    }
  }
}

Test(kernels, halves_accumulate_in_fp32) {
  const ze_app::Gpu gpu;
  // 256 + 1 is 256 in bfloat16, but 256 + 1 + 1 is 258.
  const Bytes big{0x80, 0x43};
  const Bytes one{0x80, 0x3f};
  cr_assert(reduce_on_both(gpu, {Operation::sum, Type::bf16}, {big, one, one}) ==
            (Bytes{0x81, 0x43}));
}

Test(kernels, undefined_reductions_are_refused) {
  const std::vector<const void*> inputs(kMaxInputs + 1);
  const std::span<const void* const> all(inputs);
  const std::vector<void*> results(kMaxInputs + 1);
  const auto one = std::span(results).first(1);
  const Reduction sum{Operation::sum, Type::f32};
  cr_assert(!reduce(process_ops(), nullptr, {Operation::band, Type::f32}, all.first(2), one, 1));
  for (const Reduction reduction : {Reduction{Operation::minloc, Type::i32},
                                    {Operation::max, Type::complex_f32},
                                    {Operation::sum, Type::f32_i32},
                                    {Operation::limited_range_prod, Type::f32}})
    cr_assert(!reduce(process_ops(), nullptr, reduction, all.first(2), one, 1));
  cr_assert(!reduce(process_ops(), nullptr, sum, all, one, 1));
  cr_assert(!reduce(process_ops(), nullptr, sum, all.first(2), results, 1));
  cr_assert(!reduce(process_ops(), nullptr, sum, all.first(2), {}, 1));
}

Test(kernels, random_layouts_pack_and_unpack) {
  const ze_app::Gpu gpu;
  constexpr size_t kSize = 32 * 1024;
  const auto elements = gpu.alloc(kSize);
  const auto packed = gpu.alloc(kSize);
  for (uint32_t seed = 0; seed < 150; seed++) {
    std::mt19937 random(seed);
    const int64_t unit = int64_t{1} << random() % 6;
    const std::vector<Run> runs = random_runs(random, unit);
    const int64_t extent = (random() % 4 == 0 ? -60 : 60) * unit + (random() % 4 == 0 ? 1 : 0);
    const size_t count = 1 + random() % 6;
    const size_t origin = kSize / 2 + (random() % 4 == 0 ? 2 : 0);
    std::vector<size_t> places;
    for (size_t element = 0; element < count; element++)
      for (const Run& run : runs)
        for (size_t i = 0; i < run.length; i++)
          places.push_back(origin + element * extent + run.offset + i);

    const Layout layout(process_ops(), runs, extent);
    const Bytes source = ze_app::pattern(kSize, seed);
    Bytes wanted(kSize);
    gpu.upload(elements.get(), source);
    gpu.upload(packed.get(), wanted);
    finish(layout.pack(device_of(gpu), elements.get() + origin, count, packed.get()));
    for (size_t i = 0; i < places.size(); i++) wanted[i] = source[places[i]];
    cr_assert(gpu.download(packed.get(), kSize) == wanted, "pack, seed %u", seed);

    const size_t bytes = seed % 2 == 0 ? places.size() : random() % (places.size() + 1);
    wanted = ze_app::pattern(kSize, seed + 1000);
    gpu.upload(elements.get(), wanted);
    finish(layout.unpack(device_of(gpu), packed.get(), bytes, elements.get() + origin));
    for (size_t i = 0; i < bytes; i++) wanted[places[i]] = source[places[i]];
    cr_assert(gpu.download(elements.get(), kSize) == wanted, "unpack, seed %u", seed);
  }
}

Test(kernels, a_table_is_uploaded_once_and_a_stride_needs_none) {
  const ze_app::Gpu gpu;
  const auto memory = gpu.alloc(4096);
  const auto crossings = [&](const Layout& layout) {
    ze_app::sim().reset();
    finish(layout.pack(device_of(gpu), memory.get(), 4, memory.get() + 2048));
    return ze_app::bytes_through_host();
  };
  const Layout strided(process_ops(), std::vector<Run>{{0, 8}, {32, 8}, {64, 8}}, 96);
  const Layout irregular(process_ops(), std::vector<Run>{{0, 8}, {32, 4}, {64, 8}}, 96);
  crossings(irregular);
  cr_assert_eq(crossings(irregular), 0);
  cr_assert_eq(crossings(strided), 0);
}
