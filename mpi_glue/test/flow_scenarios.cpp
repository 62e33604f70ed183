// No send waits for its receiver without need. Ranks signal through a file, since they must not
// call MPI meanwhile.
#include <filesystem>
#include <fstream>
#include <thread>

#include "scenarios.hpp"

namespace test {
namespace {

using namespace std::chrono_literals;

void raise_signal() { const std::ofstream file(text_argument("path")); }

void await_signal() {
  for (int waits = 0; waits < 6000 && !std::filesystem::exists(text_argument("path")); ++waits) {
    std::this_thread::sleep_for(10ms);
  }
  EXPECT(std::filesystem::remove(text_argument("path")));
}

void expect_messages(uint32_t count, size_t size) {
  std::vector<uint8_t> received(size);
  for (uint32_t i = 0; i < count; ++i) {
    EXPECT(send_to_rank_one(received.data(), size) == MPI_SUCCESS);
    EXPECT(received == pattern(size, i));
  }
}

void send_messages(uint32_t count, size_t size) {
  for (uint32_t i = 0; i < count; ++i) {
    EXPECT(send_to_rank_one(pattern(size, i).data(), size) == MPI_SUCCESS);
  }
}

SCENARIO(eager_sends_return, "path") {
  const Gpu gpu;
  constexpr std::array<size_t, 4> kSizes{128, 129, kKiB, 8 * kKiB};
  if (rank_in() == 1) await_signal();
  for (const size_t size : kSizes) {
    Memory on_device(gpu, pattern(size, rank_in()));
    rank_in() == 0 ? send_messages(1, size) : expect_messages(1, size);
    EXPECT(send_to_rank_one(on_device.get(), size) == MPI_SUCCESS);
    EXPECT(on_device.read() == pattern(size, 0));
  }
  if (rank_in() == 0) raise_signal();
}

SCENARIO(isends_return, "path", "count", "bytes") {
  const auto count = static_cast<uint32_t>(number_argument("count"));
  const size_t size = number_argument("bytes");
  if (rank_in() == 1) {
    await_signal();
    return expect_messages(count, size);
  }
  std::vector<std::vector<uint8_t>> payloads(count);
  std::vector<MPI_Request> requests(count);
  for (uint32_t i = 0; i < count; ++i) {
    payloads[i] = pattern(size, i);
    MPI_Isend(payloads[i].data(), int(size), MPI_BYTE, 1, 0, MPI_COMM_WORLD, &requests[i]);
  }
  raise_signal();
  for (MPI_Request& request : requests) MPI_Wait(&request, MPI_STATUS_IGNORE);
}

// Far more small sends return than the channel holds, and they arrive while their sender computes.
SCENARIO(queued_sends_arrive, "path") {
  constexpr uint32_t kCount = 5000;
  for (int round = 0; round < 2; ++round) {
    if (rank_in() == 0) {
      send_messages(kCount, 8);
      raise_signal();
      while (std::filesystem::exists(text_argument("path"))) std::this_thread::sleep_for(10ms);
    } else {
      while (!std::filesystem::exists(text_argument("path"))) std::this_thread::sleep_for(10ms);
      expect_messages(kCount, 8);
      await_signal();
    }
    MPI_Barrier(MPI_COMM_WORLD);
  }
}

// The sender is in MPI_Finalize long before the receiver starts.
SCENARIO(queued_sends_outlast_finalize) {
  if (rank_in() == 0) return send_messages(5000, 8);
  std::this_thread::sleep_for(3s);
  expect_messages(5000, 8);
}

// A large message is received after a small one that was sent later.
SCENARIO(later_message_first) {
  std::vector<uint8_t> large = pattern(kMiB, rank_in());
  if (rank_in() == 1) {
    expect_messages(1, 8);
    MPI_Recv(large.data(), kMiB, MPI_BYTE, 0, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  } else {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Isend(large.data(), kMiB, MPI_BYTE, 1, 1, MPI_COMM_WORLD, &request);
    send_messages(1, 8);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  }
  EXPECT(large == pattern(kMiB, 0));
}

// The receiver polls, so that the channel is not what holds the sender up.
SCENARIO(out_of_credit, "seconds") {
  if (rank_in() == 0) return send_messages(300, 4000);
  for (uint64_t left = 100 * number_argument("seconds"); left > 0; --left) {
    int found = 0;
    MPI_Iprobe(0, 1, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
    std::this_thread::sleep_for(10ms);
  }
  expect_messages(300, 4000);
}

}  // namespace
}  // namespace test
