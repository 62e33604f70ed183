// A small blocking collective of host memory may reuse the schedule of a recent call. Each call
// here differs from another in one argument, and the ranks disagree on which are repeats.
#include <algorithm>
#include <array>
#include <atomic>
#include <random>
#include <thread>

#include "scenarios.hpp"

namespace test {
namespace {

SCENARIO(repeated_reductions) {
  constexpr int kAll = -1;
  const int rank = rank_in();
  const int ranks = ranks_in();
  std::mt19937 random(1);
  std::array<std::array<int, 4>, 2> inputs{};
  std::array<int, 4> output{};
  for (int round = 0, choice = 0; round < 2000; ++round) {
    choice ^= random() % 2 == 0 ? 0 : 1 << random() % 6;
    const int count = choice & 1 ? 2 : 4;
    const bool sums = choice & 2;
    const bool is_unsigned = choice & 4;
    const int root = choice & 8 ? (choice & 16 ? ranks - 1 : 0) : kAll;
    const bool gets = root == kAll || root == rank;
    const bool in_place = (choice & 32) && gets;
    auto& input = inputs[round / (rank + 2) % 2];
    output.fill(0);
    std::fill_n((in_place ? output : input).begin(), count, rank == 0 ? -round - 1 : round + rank);
    const void* from = in_place ? MPI_IN_PLACE : input.data();
    MPI_Datatype type = is_unsigned ? MPI_UNSIGNED : MPI_INT;
    MPI_Op op = sums ? MPI_SUM : MPI_MAX;
    if (root == kAll) {
      MPI_Allreduce(from, output.data(), count, type, op, MPI_COMM_WORLD);
    } else {
      MPI_Reduce(from, output.data(), count, type, op, root, MPI_COMM_WORLD);
    }
    const int largest = is_unsigned ? -round - 1 : round + ranks - 1;
    const int sum = (ranks - 2) * round - 1 + ranks * (ranks - 1) / 2;
    std::array<int, 4> expected{};
    if (gets) std::fill_n(expected.begin(), count, sums ? sum : largest);
    EXPECT(output == expected);
  }
}

// The standard forbids this, but a serial solver in each thread does it, and the stock MPI copies.
SCENARIO(threads_on_self) {
  std::atomic<int> wrong = 0;
  {
    std::vector<std::jthread> workers(4);
    for (std::jthread& worker : workers) {
      worker = std::jthread([&wrong] {
        std::array<int, 64> input{};
        std::array<int, 64> output{};
        for (int round = 0; round < 20000; ++round) {
          const int count = 1 + round % 64;
          input[count - 1] = round;
          MPI_Allreduce(input.data(), output.data(), count, MPI_INT, MPI_SUM, MPI_COMM_SELF);
          if (output[count - 1] != round) ++wrong;
        }
      });
    }
  }
  EXPECT(wrong == 0);
}

// The same call on a new communicator, which has no recent calls, gives the expected result.
SCENARIO(repeated_collectives) {
  struct Arguments {
    const void* from;
    int* to;
    int count;
    MPI_Datatype type;
    int root;
  };
  const auto call = [](int kind, const Arguments& given, MPI_Comm comm) {
    const auto& [from, to, count, type, root] = given;
    if (kind == 0) MPI_Bcast(to, count, type, root, comm);
    if (kind == 1) MPI_Gather(from, count, type, to, count, type, root, comm);
    if (kind == 2) MPI_Scatter(from, count, type, to, count, type, root, comm);
    if (kind == 3) MPI_Allgather(from, count, type, to, count, type, comm);
    if (kind == 4) MPI_Alltoall(from, count, type, to, count, type, comm);
    if (kind == 5) MPI_Scan(from, to, count, type, MPI_SUM, comm);
    if (kind == 6) MPI_Exscan(from, to, count, type, MPI_SUM, comm);
    if (kind == 7) MPI_Reduce_scatter_block(from, to, count, type, MPI_SUM, comm);
  };
  const int rank = rank_in();
  const int ranks = ranks_in();
  std::mt19937 random(2);
  std::mt19937 values(rank);
  const auto fill = [&](std::vector<int>& buffer) {
    std::ranges::generate(buffer, [&] { return int(values() % 1000); });
  };
  std::vector<int> input(size_t{4} * ranks);
  std::array outputs{input, input};
  for (int round = 0, choice = 0; round < 2000; ++round) {
    choice ^= random() % 2 == 0 ? 0 : 1 << random() % 7;
    const int kind = choice & 7;
    const bool in_place = (choice & 64) && kind >= 3;
    std::vector<int>& output = outputs[round / (rank + 2) % 2];
    fill(input);
    fill(output);
    std::vector<int> expected = output;
    Arguments arguments{in_place ? MPI_IN_PLACE : input.data(), output.data(), choice & 8 ? 2 : 4,
                        choice & 16 ? MPI_SHORT : MPI_INT, choice & 32 ? ranks - 1 : 0};
    call(kind, arguments, MPI_COMM_WORLD);

    MPI_Comm fresh = MPI_COMM_NULL;
    MPI_Comm_dup(MPI_COMM_WORLD, &fresh);
    arguments.to = expected.data();
    call(kind, arguments, fresh);
    MPI_Comm_free(&fresh);
    EXPECT(output == expected);
  }
}

}  // namespace
}  // namespace test
