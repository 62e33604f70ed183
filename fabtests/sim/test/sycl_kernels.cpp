// usage: sycl_kernels [TEST...]
// What ordinary SYCL programs ask of a GPU, each compared with the host's answer. With no argument
// it runs every test that uses the GPU rightly.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <functional>
#include <map>
#include <memory>
#include <numeric>
#include <string>
#include <sycl/sycl.hpp>
#include <vector>

#define EXPECT(condition) \
  if (!(condition)) throw std::runtime_error("line " + std::to_string(__LINE__) + ": " #condition)

namespace {

constexpr size_t kCount = 4096;

template <class T>
class Array {
 public:
  Array(sycl::queue& queue, size_t count, sycl::usm::alloc kind = sycl::usm::alloc::device)
      : queue_(queue), count_(count), data_(sycl::malloc<T>(count, queue, kind)) {
    queue.memset(data_, 0, count * sizeof(T)).wait();
  }
  Array(const Array&) = delete;
  Array& operator=(const Array&) = delete;
  ~Array() { sycl::free(data_, queue_); }

  T* get() const { return data_; }

  // Whether element i is wanted(i) throughout, once the queue has finished.
  bool holds(const std::function<T(size_t)>& wanted, double tolerance = 0) const {
    std::vector<T> values(count_);
    queue_.wait_and_throw();
    queue_.copy(data_, values.data(), count_).wait();
    for (size_t i = 0; i < count_; ++i) {
      const double got = values[i];
      const double right = wanted(i);
      if (std::abs(got - right) <= tolerance * std::abs(right)) continue;
      std::printf("element %zu is %.9g, not %.9g\n", i, got, right);
      return false;
    }
    return true;
  }

 private:
  sycl::queue& queue_;
  size_t count_;
  T* data_;
};

void fill(sycl::queue& queue) {
  struct Triple {
    int first, second, third;
  };
  const Array<int> array(queue, 3 * kCount);
  queue.fill(array.get(), 7, 3 * kCount);
  EXPECT(array.holds([](size_t) { return 7; }));
  queue.fill(reinterpret_cast<Triple*>(array.get()), Triple{0, 1, 2}, kCount);
  EXPECT(array.holds([](size_t i) { return i % 3; }));
}

// A prime count makes the runtime round the range up, and pass the lambda as one structure.
void ranges(sycl::queue& queue) {
  const Array<int> line(queue, 10007);
  const Array<int> box(queue, 6 * 35 * 12);
  queue.parallel_for(10007, [out = line.get()](sycl::id<1> i) { out[i] = 3 * i; });
  EXPECT(line.holds([](size_t i) { return 3 * i; }));
  int* const out = box.get();
  queue.parallel_for(sycl::range(210, 12), [=](sycl::id<2> i) { out[i[0] * 12 + i[1]] = i[0]; });
  EXPECT(box.holds([](size_t i) { return i / 12; }));
  queue.parallel_for(sycl::range(6, 35, 12), [=](sycl::item<3> item) {
    out[item.get_linear_id()] = 10000 * item[0] + 100 * item[1] + item[2];
  });
  EXPECT(box.holds([](size_t i) { return 10000 * (i / 420) + 100 * (i / 12 % 35) + i % 12; }));
}

// Each group transposes its tile, through two arrays of local memory.
void local_memory(sycl::queue& queue) {
  constexpr size_t kTile = 6, kSide = 4 * kTile;
  const Array<int> array(queue, kSide * kSide);
  queue.submit([&](sycl::handler& handler) {
    const sycl::local_accessor<int, 2> rows({kTile, kTile}, handler);
    const sycl::local_accessor<short, 2> columns({kTile, kTile}, handler);
    const sycl::nd_range<2> range({kSide, kSide}, {kTile, kTile});
    handler.parallel_for(range, [=, out = array.get()](sycl::nd_item<2> item) {
      const size_t y = item.get_local_id(0), x = item.get_local_id(1);
      rows[y][x] = item.get_global_id(0);
      columns[y][x] = item.get_global_id(1);
      sycl::group_barrier(item.get_group());
      out[item.get_global_linear_id()] = 100 * rows[x][y] + columns[x][y];
    });
  });
  EXPECT(array.holds([](size_t i) {
    const size_t y = i / kSide, x = i % kSide;
    return 100 * (y - y % kTile + x % kTile) + x - x % kTile + y % kTile;
  }));
}

// The kernel asks for no size, so Intel's driver passes it none.
void local_ids(sycl::queue& queue) {
  for (const sycl::range<3> group : {sycl::range(2, 4, 8), sycl::range(3, 5, 7)}) {
    const Array<int> array(queue, 1000);
    queue.parallel_for(sycl::nd_range(group, group), [out = array.get()](sycl::nd_item<3> item) {
      out[100 * item.get_local_id(0) + 10 * item.get_local_id(1) + item.get_local_id(2)] = 1;
    });
    EXPECT(array.holds([&](size_t i) {
      return i / 100 < group[0] && i / 10 % 10 < group[1] && i % 10 < group[2];
    }));
  }
}

template <int kWidth>
void sub_groups_of(sycl::queue& queue) {
  const Array<int> array(queue, kCount);
  int* const out = array.get();
  queue.parallel_for(sycl::nd_range<1>(kCount, 64),
                     [=](sycl::nd_item<1> item) [[sycl::reqd_sub_group_size(kWidth)]] {
                       const auto lanes = item.get_sub_group();
                       const int i = item.get_global_id(0);
                       out[i] = sycl::permute_group_by_xor(lanes, i, 1) +
                                sycl::reduce_over_group(lanes, 1, sycl::plus<>()) +
                                sycl::exclusive_scan_over_group(lanes, 2, sycl::plus<>());
                     });
  EXPECT(array.holds([](size_t i) { return (i ^ 1) + kWidth + 2 * (i % kWidth); }));
}

class Width;

void sub_groups(sycl::queue& queue) {
  sub_groups_of<16>(queue);
  sub_groups_of<32>(queue);

  // A kernel that requires no size runs with the one that the driver reports for it.
  const Array<int> array(queue, 64);
  queue.parallel_for<Width>(sycl::nd_range<1>(64, 64), [out = array.get()](sycl::nd_item<1> item) {
    out[item.get_global_id(0)] = item.get_sub_group().get_local_linear_range();
  });
  const auto id = sycl::get_kernel_id<Width>();
  const auto width =
      sycl::get_kernel_bundle<sycl::bundle_state::executable>(queue.get_context(),
                                                              {queue.get_device()}, {id})
          .get_kernel(id)
          .get_info<sycl::info::kernel_device_specific::max_sub_group_size>(queue.get_device());
  EXPECT(array.holds([&](size_t) { return width; }));
}

template <class T>
using Atomic = sycl::atomic_ref<T, sycl::memory_order::relaxed, sycl::memory_scope::device>;

// The references are generic, so only their addresses tell local memory from global.
void atomics(sycl::queue& queue) {
  const Array<int> bins(queue, 1024);
  const Array<float> total(queue, 1);
  const Array<uint64_t> largest(queue, 1);
  queue.submit([&](sycl::handler& handler) {
    const sycl::local_accessor<int> arrived(1, handler);
    handler.parallel_for(sycl::nd_range<1>(kCount, 64),
                         [=, bins = bins.get(), total = total.get(),
                          largest = largest.get()](sycl::nd_item<1> item) {
                           const uint64_t i = item.get_global_id(0);
                           if (item.get_group().leader()) arrived[0] = 0;
                           sycl::group_barrier(item.get_group());
                           ++Atomic<int>(arrived[0]);
                           sycl::group_barrier(item.get_group());
                           Atomic<int>(bins[i / 4]) += arrived[0];
                           Atomic<float>{* total} += 0.5F;
                           Atomic<uint64_t>(*largest).fetch_max(i << 32);
                         });
  });
  EXPECT(bins.holds([](size_t) { return 4 * 64; }));
  EXPECT(total.holds([](size_t) { return kCount / 2; }));
  EXPECT(largest.holds([](size_t) { return (kCount - 1) << 32; }));
}

void reductions(sycl::queue& queue) {
  const Array<int> sum(queue, 1);
  const Array<float> least(queue, 1);
  queue.parallel_for(sycl::range(kCount + 1), sycl::reduction(sum.get(), sycl::plus<>()),
                     [](sycl::id<1> i, auto& all) { all += i; });
  EXPECT(sum.holds([](size_t) { return kCount * (kCount + 1) / 2; }));
  queue.parallel_for(sycl::nd_range<1>(kCount, 128),
                     sycl::reduction(least.get(), sycl::minimum<>()),
                     [](sycl::nd_item<1> item, auto& all) {
                       all.combine(-static_cast<float>(item.get_global_id(0)));
                     });
  EXPECT(least.holds([](size_t) { return 1.0F - kCount; }));
}

// sincos stores through a pointer, and the table is a variable of the module.
void maths(sycl::queue& queue) {
  static constexpr float kTable[] = {1, 10, 100, 1000, 5};
  const Array<float> array(queue, 256);
  const Array<float> cosines(queue, 256);
  queue.parallel_for(256, [out = array.get(), cosines = cosines.get()](sycl::id<1> i) {
    const float x = i[0] / 256.0F;
    const auto cosine = sycl::address_space_cast<sycl::access::address_space::global_space,
                                                 sycl::access::decorated::yes>(cosines + i);
    out[i] = sycl::sincos(x, cosine) + sycl::exp(x) + sycl::sqrt(x) + std::pow(x, 1.5F) +
             std::erf(x) + kTable[i % 5];
  });
  EXPECT(cosines.holds([](size_t i) { return std::cos(i / 256.0); }, 1e-4));
  const auto wanted = [](size_t i) {
    const double x = i / 256.0;
    return std::sin(x) + std::exp(x) + std::sqrt(x) + std::pow(x, 1.5) + std::erf(x) +
           kTable[i % 5];
  };
  EXPECT(array.holds(wanted, 1e-4));
}

void buffers(sycl::queue& queue) {
  std::vector<int> values(kCount);
  std::iota(values.begin(), values.end(), 0);
  {
    sycl::buffer buffer(values);
    queue.submit([&](sycl::handler& handler) {
      const sycl::accessor each(buffer, handler);
      handler.parallel_for(kCount, [=](sycl::id<1> i) { each[i] *= 2; });
    });
  }
  for (size_t i = 0; i < kCount; ++i) EXPECT(values[i] == static_cast<int>(2 * i));
}

// The runtime moves a box by a copy of a region. The inner box is one element from every face.
template <int kDimensions>
void buffer_of(sycl::queue& queue, sycl::range<kDimensions> whole) {
  const sycl::range<kDimensions> part = whole - 2;
  const sycl::id<kDimensions> corner = sycl::id<kDimensions>() + 1;
  std::vector<int> values(whole.size());
  std::iota(values.begin(), values.end(), 0);
  std::vector<int> inner(part.size());
  {
    sycl::buffer buffer(values.data(), whole);
    queue.submit([&](sycl::handler& handler) {
      const sycl::accessor each(buffer, handler);
      handler.parallel_for(whole, [=](sycl::id<kDimensions> i) { each[i] *= 2; });
    });
    queue.submit([&](sycl::handler& handler) {
      handler.copy(sycl::accessor(buffer, handler, part, corner, sycl::read_only), inner.data());
    });
    queue.wait_and_throw();
  }
  for (size_t i = 0; i < values.size(); ++i) EXPECT(values[i] == static_cast<int>(2 * i));
  for (size_t i = 0; i < inner.size(); ++i) {
    size_t at = 0, rest = i, step = 1;
    for (int dimension = kDimensions - 1; dimension >= 0; --dimension) {
      at += (rest % part[dimension] + 1) * step;
      rest /= part[dimension];
      step *= whole[dimension];
    }
    EXPECT(inner[i] == values[at]);
  }
}

void buffers_of_boxes(sycl::queue& queue) {
  buffer_of(queue, sycl::range(9, 50));
  buffer_of(queue, sycl::range(4, 6, 50));
}

// The kernel finds its memory through pointers that are themselves in memory.
void indirect(sycl::queue& queue) {
  struct Record {
    int values[9];
  };
  const Array<int> source(queue, 9, sycl::usm::alloc::shared);
  const Array<int> target(queue, 9 * 64);
  const Array<int*> table(queue, 2);
  std::iota(source.get(), source.get() + 9, 0);
  int* const pointers[] = {source.get(), target.get()};
  queue.copy(pointers, table.get(), 2).wait();
  queue.parallel_for(64, [table = reinterpret_cast<Record**>(table.get())](sycl::id<1> i) {
    table[1][i] = *table[0];
  });
  EXPECT(target.holds([](size_t i) { return i % 9; }));
}

// The group gathers every third element, and each item loads and stores a vector.
void group_copy(sycl::queue& queue) {
  using sycl::access::address_space;
  const Array<int> source(queue, 3 * 64);
  const Array<int> target(queue, 64);
  queue.parallel_for(3 * 64, [out = source.get()](sycl::id<1> i) { out[i] = i; }).wait();
  queue.submit([&](sycl::handler& handler) {
    const sycl::local_accessor<int> gathered(64, handler);
    const auto kernel = [=, in = source.get(), out = target.get()](sycl::nd_item<1> item) {
      const auto local = gathered.get_multi_ptr<sycl::access::decorated::yes>();
      const auto global =
          sycl::address_space_cast<address_space::global_space, sycl::access::decorated::yes>(in);
      item.async_work_group_copy(local, global, 64, 3).wait();
      sycl::int4 four;
      four.load(item.get_local_id(0), local);
      reinterpret_cast<sycl::int4*>(out)[item.get_local_id(0)] = four;
    };
    handler.parallel_for(sycl::nd_range<1>(16, 16), kernel);
  });
  EXPECT(target.holds([](size_t i) { return 3 * i; }));
}

constexpr sycl::specialization_id<int> kFactor(1);

void specialization(sycl::queue& queue) {
  const Array<int> array(queue, 1);
  for (const int factor : {6, 7}) {
    queue.submit([&](sycl::handler& handler) {
      handler.set_specialization_constant<kFactor>(factor);
      handler.single_task([out = array.get()](sycl::kernel_handler kernel) {
        *out = kernel.get_specialization_constant<kFactor>();
      });
    });
    EXPECT(array.holds([&](size_t) { return factor; }));
  }
}

void profiling(sycl::queue& model) {
  using namespace sycl::info::event_profiling;
  sycl::queue queue(model.get_device(), sycl::property::queue::enable_profiling());
  const Array<int> array(queue, 1, sycl::usm::alloc::shared);
  queue.prefetch(array.get(), sizeof(int));
  queue.mem_advise(array.get(), sizeof(int), 0);
  uint64_t earlier = 0;
  for (int i = 0; i < 3; ++i) {
    sycl::event event = queue.single_task([out = array.get()] { ++*out; });
    event.wait();
    EXPECT(event.get_profiling_info<command_start>() >= earlier);
    earlier = event.get_profiling_info<command_end>();
    EXPECT(earlier != 0 && earlier >= event.get_profiling_info<command_start>());
  }
  EXPECT(array.holds([](size_t) { return 3; }));
}

void store_ones(sycl::queue& queue, int* out) {
  queue.parallel_for(kCount, [=](sycl::id<1> i) { out[i] = 1; }).wait();
}

using Tests = std::map<std::string, void (*)(sycl::queue&)>;

const Tests kRightUses = {
    {"fill", fill},
    {"ranges", ranges},
    {"local_memory", local_memory},
    {"local_ids", local_ids},
    {"sub_groups", sub_groups},
    {"atomics", atomics},
    {"reductions", reductions},
    {"maths", maths},
    {"buffers", buffers},
    {"buffers_of_boxes", buffers_of_boxes},
    {"indirect", indirect},
    {"group_copy", group_copy},
    {"profiling", profiling},
    {"specialization", specialization},
};

// The driver's counts show what these did.
const Tests kCounted = {
    {"host_usm",
     [](sycl::queue& queue) {
       store_ones(queue, Array<int>(queue, kCount, sycl::usm::alloc::host).get());
     }},
    {"overrun",
     [](sycl::queue& queue) {
       constexpr size_t kTooLargeForPools = 8 << 20;
       const Array<int> array(queue, kTooLargeForPools);
       store_ones(queue, array.get() + kTooLargeForPools - kCount + 1);
     }},
    {"plain_host", [](sycl::queue& queue) { store_ones(queue, std::vector<int>(kCount).data()); }},
    {"misaligned",
     [](sycl::queue& queue) {
       store_ones(queue, reinterpret_cast<int*>(Array<char>(queue, 5 * kCount).get() + 1));
     }},
};

}  // namespace

int main(int count, char** words) try {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  std::vector<std::string> names(words + 1, words + count);
  if (names.empty()) {
    for (const auto& test : kRightUses) names.push_back(test.first);
  }
  sycl::queue queue;
  EXPECT(queue.get_device().is_gpu() &&
         queue.get_backend() == sycl::backend::ext_oneapi_level_zero);
  for (const std::string& name : names) {
    const Tests& tests = kCounted.contains(name) ? kCounted : kRightUses;
    if (!tests.contains(name)) throw std::runtime_error("no test is named " + name);
    tests.at(name)(queue);
    std::printf("%s passed\n", name.c_str());
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "sycl_kernels: %s\n", error.what());
  return 1;
}
