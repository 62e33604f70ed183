// Tests both sides of a pipelined read, with a thread as the peer.
#include "transport/shm/pipeline.hpp"

#include <criterion/criterion.h>

#include <algorithm>
#include <random>
#include <thread>

using namespace xe;
using namespace xe::shm;

namespace {

struct Link {
  explicit Link(size_t size) : source(size) {
    std::ranges::generate(source,
                          [random = std::mt19937(1)]() mutable { return std::byte(random()); });
  }

  uint64_t address(size_t offset = 0) const { return reinterpret_cast<uintptr_t>(&source[offset]); }

  // Makes an offer by hand, and returns how many chunks the writer copies for it.
  uint32_t chunks_served(uint64_t from, size_t size) {
    pipeline->from = from;
    pipeline->size = size;
    pipeline->filled = 0;
    control.pipeline_state = PipelineState::kRequested;
    writer.serve(control, *pipeline);
    cr_assert(control.pipeline_state == PipelineState::kFinished);
    return pipeline->filled;
  }

  RingControl control{};
  std::unique_ptr<Pipeline> pipeline = std::make_unique<Pipeline>();
  std::vector<std::byte> source;
  PipelineReader reader;
  PipelineWriter writer;
};

}  // namespace

Test(pipeline, copies_only_what_is_allowed_and_never_overruns_its_reader) {
  constexpr size_t kSize = 10 * Pipeline::kChunk;
  Link link(kSize);
  cr_expect_eq(link.chunks_served(link.address(), 1), 0);
  auto allowed = link.writer.allow(link.address(), kSize);
  cr_expect_eq(link.chunks_served(link.address(5), Pipeline::kChunk + 1), 2);
  cr_expect_eq(link.chunks_served(link.address(), kSize), Pipeline::kChunks);
  cr_expect_eq(link.chunks_served(link.address(1), kSize), 0);
  cr_expect_eq(link.chunks_served(link.address() - 1, 2), 0);
  cr_expect_eq(link.chunks_served(link.address(1), SIZE_MAX), 0);
  allowed.reset();
  cr_expect_eq(link.chunks_served(link.address(), 1), 0);
}

Test(pipeline, withdraws_an_offer_that_nobody_takes) {
  Link link(100);
  std::array<std::byte, 100> to{};
  cr_expect_eq(link.reader.read(link.control, *link.pipeline, to.data(), link.address(), 100), 0);
  cr_expect(link.control.pipeline_state == PipelineState::kIdle);
}

// The offers are made by hand, and the chunks fit the pipeline, so nothing depends on a second
// thread.
Test(pipeline, one_of_two_readers_serves_the_other_first) {
  Link link(100);
  Link back(Pipeline::kChunk + 1);
  const auto allowed = back.writer.allow(back.address(), back.source.size());
  back.pipeline->from = back.address();
  back.pipeline->size = back.source.size();
  back.control.pipeline_state = PipelineState::kRequested;
  std::array<std::byte, 100> to{};
  TurnChooser chooser;
  for (TurnChooser* own : {static_cast<TurnChooser*>(nullptr), &chooser}) {
    const ReversePipeline reverse{&back.control, back.pipeline.get(), &back.writer, own};
    cr_expect_eq(
        link.reader.read(link.control, *link.pipeline, to.data(), link.address(), 100, reverse), 0);
    cr_expect_eq(back.pipeline->filled, own != nullptr ? 2 : 0);
    cr_expect(link.control.pipeline_state == PipelineState::kIdle);
  }
  cr_expect_eq(std::memcmp(back.pipeline->chunks.data(), back.source.data(), back.source.size()),
               0);
}

Test(pipeline, turns_are_taken_while_they_are_faster) {
  using Time = TurnChooser::Duration;
  TurnChooser chooser;
  const auto turns_among_640 = [&](Time by_turns) {
    int turns = 0;
    for (int i = 0; i < 640; ++i) {
      const bool takes_turns = chooser.takes_turns();
      takes_turns ? chooser.note_turns(1000, by_turns) : chooser.note_cma(1000, Time(100));
      turns += takes_turns;
    }
    return turns;
  };
  cr_expect_gt(turns_among_640(Time(60)), 500);
  cr_expect_lt(turns_among_640(Time(130)), 40);
  cr_expect_gt(turns_among_640(Time(60)), 500);
}

// The peer naps now and then, so reads end at every stage.
Test(pipeline, gives_exactly_the_start_of_the_range, .timeout = 60) {
  Link link(kMiB);
  const auto allowed = link.writer.allow(link.address(), kMiB);
  const std::jthread peer([&](const std::stop_token& stop) {
    for (unsigned turn = 1; !stop.stop_requested(); ++turn) {
      link.writer.serve(link.control, *link.pipeline);
      if (turn % 20000 == 0) std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
  });
  std::mt19937 random(2);
  size_t piped = 0;
  for (int round = 0; round < 20000 && piped < 50 * kMiB; ++round) {
    const size_t offset = random() % (kMiB / 2);
    std::vector<std::byte> to(1 + random() % (kMiB / 2));
    const size_t done =
        link.reader.read(link.control, *link.pipeline, to.data(), link.address(offset), to.size());
    cr_assert(done <= to.size() && std::memcmp(to.data(), &link.source[offset], done) == 0);
    cr_assert(done == to.size() || to[done] == std::byte{});
    piped += done;
  }
  if (piped == 0) cr_skip_test("the two threads never ran at once");
}
