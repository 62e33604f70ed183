// A seeded random program of one-sided operations, checked against a model.
//
// Every rank draws the whole program, runs its own part, and applies all of it to a model of every
// window. An origin has a slot of its own at each target, so that the results are determined. One
// more slot takes sums from all the origins at once.
#include <deque>
#include <numeric>
#include <random>
#include <utility>

#include "scenarios.hpp"

namespace test {
namespace {

std::mt19937 random;  // NOLINT(cert-msc51-cpp): the scenario seeds it.

int below(size_t bound) { return static_cast<int>(random() % bound); }

// A datatype, with the index of each of its elements in packing order.
struct Layout {
  Layout(MPI_Datatype element, int elements, int room) {
    const int run = elements % 3 == 0 ? 3 : 1;
    const int blocks = elements / run;
    const int stride = run + below(room / blocks - run + 1);
    std::vector<int> starts(blocks);
    for (int i = 0; i < blocks; ++i) starts[i] = i * stride;
    switch (below(4)) {
      case 0:
        for (int i = 0; i < blocks; ++i) starts[i] = i * run;
        MPI_Type_contiguous(elements, element, &type);
        break;
      case 1:
        MPI_Type_vector(blocks, run, stride, element, &type);
        break;
      case 2:
        std::shuffle(starts.begin(), starts.end(), random);
        MPI_Type_create_indexed_block(blocks, run, starts.data(), element, &type);
        break;
      default:
        MPI_Aint low = 0;
        MPI_Aint extent = 0;
        MPI_Datatype block = MPI_DATATYPE_NULL;
        MPI_Type_get_extent(element, &low, &extent);
        MPI_Type_contiguous(run, element, &block);
        MPI_Type_create_resized(block, 0, stride * extent, &type);
        MPI_Type_free(&block);
        count = blocks;
    }
    MPI_Type_commit(&type);
    for (int i = 0; i < elements; ++i) places.push_back(starts[i / run] + i % run);
  }
  Layout(const Layout&) = delete;
  Layout& operator=(const Layout&) = delete;
  // An operation may outlast its datatypes.
  ~Layout() { MPI_Type_free(&type); }

  MPI_Datatype type = MPI_DATATYPE_NULL;
  int count = 1;
  std::vector<int> places;
};

std::optional<ze_app::Kind> random_kind() {
  using enum ze_app::Kind;
  const std::optional<ze_app::Kind> kinds[] = {std::nullopt, device, device, host, shared};
  return kinds[below(std::size(kinds))];
}

template <class T>
class Program {
 public:
  Program(const Gpu& gpu, MPI_Datatype element, int slot)
      : gpu_(gpu), element_(element), slot_(slot), size_(slot * (ranks_in() + 1)) {
    create(below(4));
    for (int epoch = 0; epoch < 5; ++epoch) run_epoch(below(5));
    if (dynamic_) MPI_Win_detach(win_, base_);
    MPI_Win_free(&win_);
  }

 private:
  enum Sync { kFence, kActive, kExclusive, kShared, kAll };

  struct Result {
    Memory* memory;
    std::vector<T> expected;
  };

  void create(int flavor) {
    std::optional<ze_app::Kind> kind;
    const int rank = rank_in();
    for (int each = 0; each < ranks_in(); ++each) {
      if (const auto drawn = random_kind(); each == rank) kind = drawn;
    }
    const bool noncontiguous = below(2) == 0;
    const MPI_Aint bytes = size_ * sizeof(T);
    MPI_Info info = MPI_INFO_NULL;
    MPI_Info_create(&info);
    if (kind == ze_app::Kind::device)
      MPI_Info_set(info, "mpi_memory_alloc_kinds", "level_zero:device");
    if (noncontiguous) MPI_Info_set(info, "alloc_shared_noncontig", "true");
    MPI_Comm node = MPI_COMM_NULL;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    const bool on_one_node = ranks_in(node) == ranks_in();
    MPI_Comm_free(&node);
    dynamic_ = flavor == 0;
    if (flavor < 2) base_ = own_.emplace(&gpu_, kind, std::vector<uint8_t>(bytes)).get();
    if (dynamic_) {
      MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win_);
      MPI_Win_attach(win_, base_, bytes);
    } else if (flavor == 1) {
      MPI_Win_create(base_, bytes, sizeof(T), MPI_INFO_NULL, MPI_COMM_WORLD, &win_);
    } else {
      (flavor == 2 || !on_one_node ? MPI_Win_allocate : MPI_Win_allocate_shared)(
          bytes, sizeof(T), info, MPI_COMM_WORLD, static_cast<void*>(&base_), &win_);
    }
    MPI_Info_free(&info);
    gpu_.upload(base_, std::vector<T>(size_));
    model_.assign(ranks_in(), std::vector<T>(size_));
    bases_.resize(ranks_in());
    MPI_Allgather(static_cast<void*>(&base_), 1, MPI_AINT, bases_.data(), 1, MPI_AINT,
                  MPI_COMM_WORLD);
  }

  void run_epoch(int sync) {
    MPI_Group all = MPI_GROUP_NULL;
    MPI_Win_get_group(win_, &all);
    if (sync == kFence) MPI_Win_fence(MPI_MODE_NOPRECEDE, win_);
    if (sync == kActive) MPI_Win_post(all, 0, win_);
    if (sync == kActive) MPI_Win_start(all, 0, win_);
    if (sync == kAll) MPI_Win_lock_all(below(2) == 0 ? MPI_MODE_NOCHECK : 0, win_);
    MPI_Group_free(&all);
    for (int origin = 0; origin < ranks_in(); ++origin) {
      for (int target = 0; target < ranks_in(); ++target) visit(origin, target, sync);
    }
    if (sync == kFence) MPI_Win_fence(MPI_MODE_NOSUCCEED, win_);
    if (sync == kActive) MPI_Win_complete(win_);
    if (sync == kActive) MPI_Win_wait(win_);
    if (sync == kAll) MPI_Win_unlock_all(win_);
    check_results();
    if (sync > kActive) MPI_Barrier(MPI_COMM_WORLD);
    EXPECT(gpu_.download<T>(base_, size_) == model_[rank_in()]);
    MPI_Barrier(MPI_COMM_WORLD);
  }

  // Accumulates are ordered, so several may follow one another. A put or a get needs a flush first.
  void visit(int origin, int target, int sync) {
    const bool own = origin == rank_in();
    const bool locks = own && (sync == kExclusive || sync == kShared);
    if (locks)
      MPI_Win_lock(sync == kExclusive ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED, target, 0, win_);
    for (int turn = 0; turn < (sync > kActive ? 2 : 1); ++turn) {
      const bool atomic = below(2) == 0;
      for (int left = atomic ? 1 + below(3) : 1; left > 0; --left) {
        operate(own, target, origin, atomic ? 2 + below(4) : below(2), sync > kActive && below(2));
      }
      if (own && sync > kActive) {
        MPI_Win_flush(target, win_);
        check_results();
      }
    }
    operate(own, target, ranks_in(), 2, false);
    if (locks) MPI_Win_unlock(target, win_);
  }

  void operate(bool own, int target, int slot, int call, bool with_request) {
    enum { kPut, kGet, kAccumulate, kGetAccumulate, kFetchAndOp, kCompareAndSwap };
    if (call == kCompareAndSwap && !std::is_integral_v<T>) call = kFetchAndOp;
    const int elements = call >= kFetchAndOp ? 1 : 1 + below(below(2) == 0 ? 12 : slot_ / 3);
    const int first = slot * slot_ + below(slot_ / 3);
    const Layout at_origin(element_, elements, 2 * elements);
    const Layout at_result(element_, elements, 2 * elements);
    const Layout at_target(element_, elements, slot_ / 2);
    const MPI_Op ops[] = {MPI_SUM, MPI_MAX, MPI_MIN, MPI_REPLACE, MPI_NO_OP};
    MPI_Op op = ops[slot == ranks_in() ? 0 : below(call == kAccumulate ? 4 : 5)];
    if (call == kPut || call == kGet) op = call == kPut ? MPI_REPLACE : MPI_NO_OP;

    std::vector<T> operands(2 * elements);
    for (T& operand : operands) operand = T(below(20));
    std::vector<T> fetched(2 * elements);
    const bool matches = below(2) == 0;
    const T comparand = T(model_[target][first] + (matches ? 0 : 1));
    if (call == kCompareAndSwap) op = matches ? MPI_REPLACE : MPI_NO_OP;
    for (int i = 0; i < elements; ++i) {
      T& held = model_[target][first + at_target.places[i]];
      const T operand = operands[at_origin.places[i]];
      fetched[at_result.places[i]] = held;
      if (op == MPI_SUM) held = T(held + operand);
      if (op == MPI_MAX) held = std::max(held, operand);
      if (op == MPI_MIN) held = std::min(held, operand);
      if (op == MPI_REPLACE) held = operand;
    }
    const std::array kinds{random_kind(), random_kind(), random_kind()};
    if (!own) return;

    void* from = buffers_.emplace_back(&gpu_, kinds[0], bytes_of(operands)).get();
    void* compare = buffers_.emplace_back(&gpu_, kinds[1], bytes_of(std::vector{comparand})).get();
    void* to =
        buffers_.emplace_back(&gpu_, kinds[2], bytes_of(std::vector<T>(fetched.size()))).get();
    if (call != kPut && call != kAccumulate) results_.push_back({&buffers_.back(), fetched});
    const MPI_Aint place = dynamic_ ? bases_[target] + first * MPI_Aint{sizeof(T)} : first;
    MPI_Request request = MPI_REQUEST_NULL;
#define FROM from, at_origin.count, at_origin.type
#define TO to, at_result.count, at_result.type
#define TARGET target, place, at_target.count, at_target.type
#define CALL(plain, requesting, ...) \
  with_request ? requesting(__VA_ARGS__, win_, &request) : plain(__VA_ARGS__, win_)
    if (call == kPut) CALL(MPI_Put, MPI_Rput, FROM, TARGET);
    if (call == kGet) CALL(MPI_Get, MPI_Rget, TO, TARGET);
    if (call == kAccumulate) CALL(MPI_Accumulate, MPI_Raccumulate, FROM, TARGET, op);
    if (call == kGetAccumulate) CALL(MPI_Get_accumulate, MPI_Rget_accumulate, FROM, TO, TARGET, op);
    if (call == kFetchAndOp) MPI_Fetch_and_op(from, to, element_, target, place, op, win_);
    if (call == kCompareAndSwap)
      MPI_Compare_and_swap(from, compare, to, element_, target, place, win_);
    if (request == MPI_REQUEST_NULL) return;
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (call == kGet || call == kGetAccumulate)
      EXPECT(buffers_.back().template read<T>() == fetched);
  }

  void check_results() {
    for (const Result& result : std::exchange(results_, {})) {
      EXPECT(result.memory->template read<T>() == result.expected);
    }
  }

  const Gpu& gpu_;
  MPI_Datatype element_;
  int slot_;  // Elements in each slot.
  int size_;
  MPI_Win win_ = MPI_WIN_NULL;
  bool dynamic_ = false;
  void* base_ = nullptr;
  std::optional<Memory> own_;
  std::vector<MPI_Aint> bases_;
  std::vector<std::vector<T>> model_;
  std::deque<Memory> buffers_;
  std::vector<Result> results_;
};

SCENARIO(window_model, "seed", "windows") {
  const Gpu gpu;
  random.seed(number_argument("seed"));
  for (uint64_t i = 0; i < number_argument("windows"); ++i) {
    const int slot = below(3) == 0 ? 30000 : 300;
    if (i % 4 == 0) (void)Program<int32_t>(gpu, MPI_INT32_T, slot);
    if (i % 4 == 1) (void)Program<double>(gpu, MPI_DOUBLE, slot);
    if (i % 4 == 2) (void)Program<uint8_t>(gpu, MPI_UINT8_T, slot);
    // Only the CPU computes these. So few of them do not count as staged.
    if (i % 4 == 3) (void)Program<long double>(gpu, MPI_LONG_DOUBLE, 300);
  }
}

}  // namespace
}  // namespace test
