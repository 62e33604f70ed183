// usage: differential memory=heap|mixed|device calls=random|collectives seed=N steps=N
//                     [min_bytes=N] max_bytes=N record=PATH
//
// Runs random MPI operations and writes their results to PATH.<rank>. A run on the heap without
// the glue and a run on other kinds of memory with it must write the same.
#include <array>
#include <memory>
#include <thread>

#include "step.hpp"

namespace test {
namespace {

// MPICH's own transports spin, which takes minutes with more ranks than cores.
void yield_while_waiting([[maybe_unused]] bool& finished) {
#ifdef MPIX_STREAM_NULL
  MPIX_Async_start(
      [](MPIX_Async_thing thing) -> int {
        std::this_thread::yield();
        return *static_cast<bool*>(MPIX_Async_get_state(thing)) ? MPIX_ASYNC_DONE
                                                                : MPIX_ASYNC_NOPROGRESS;
      },
      &finished, MPIX_STREAM_NULL);
#endif
}

void run_steps(bool with_gpus) {
  const int steps = static_cast<int>(number_argument("steps"));
  const std::string path = text_argument("record");
  const Options options{
      given_arguments.contains("min_bytes") ? static_cast<int>(number_argument("min_bytes")) : 0,
      static_cast<int>(number_argument("max_bytes")),
      with_gpus && argument_is("memory", "device", "mixed"), path + "-file"};
  std::deque<ze_app::Gpu> gpus;
  if (with_gpus) {
    for (auto* device : ze_app::devices()) gpus.emplace_back(device);
  }
  const std::string name = path + "." + std::to_string(rank_in());
  const std::unique_ptr<FILE, int (*)(FILE*)> record(std::fopen(name.c_str(), "w"), std::fclose);
  EXPECT(record != nullptr);

  const std::array kinds{exchange_messages, exchange_messages, exchange_messages, send_and_receive,
                         send_partitions,   provoke_errors,    run_collective,    run_collective,
                         run_collective,    run_collective,    run_collective,    run_collective,
                         access_window,     access_window,     work_locally,      use_file};
  const Communicators comms;
  std::mt19937_64 seeds(number_argument("seed"));
  for (int i = 0; i < steps; ++i) {
    Step step(seeds(), options, gpus, comms, record.get());
    step.note(i);
    argument_is("calls", "random", "collectives") ? kinds[step.below(kinds.size())](step)
                                                  : run_nth_collective(step, i);
    step.finish();
  }
  if (with_gpus) EXPECT(ze_app::counts().violations == 0);
}

}  // namespace
}  // namespace test

int main(int argc, char** argv) {
  test::parse_arguments({argv + 1, argv + argc},
                        {"memory", "calls", "seed", "steps", "min_bytes", "max_bytes", "record"});
  const bool with_gpus = test::text_argument("memory") != "heap";
  bool finished = false;  // MPI reads it until MPI_Finalize.
  test::run_as_rank(MPI_THREAD_SINGLE, [&] {
    if (!with_gpus) test::yield_while_waiting(finished);
    test::run_steps(with_gpus);
    finished = true;
  });
}
