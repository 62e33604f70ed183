// Both sides of a pipelined read.
#include "transport/shm/pipeline.hpp"

#include <algorithm>
#include <chrono>

#include "transport/shm/cma.hpp"

namespace xe::shm {
namespace {

using enum PipelineState;

// A peer that polls takes an offer well within this time.
constexpr std::chrono::microseconds kOfferPatience{3};
// A peer that has just been served still has the last chunks to copy out.
constexpr std::chrono::microseconds kPatienceAfterServing{30};
// A peer that takes this long over a chunk has lost its core.
constexpr std::chrono::microseconds kChunkPatience{100};

// Returns whether `is_done` became true in time.
bool spin_until(std::chrono::microseconds patience, const auto& is_done) {
  if (is_done()) return true;
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (std::chrono::steady_clock::now() < deadline) {
    if (is_done()) return true;
  }
  return is_done();
}

}  // namespace

size_t PipelineReader::read(RingControl& control, Pipeline& pipeline, std::byte* to, uint64_t from,
                            size_t size, const ReversePipeline& reverse) {
  std::atomic<PipelineState>& state = control.pipeline_state;
  if (reverse.is_offered()) offers_to_skip_ = 0;
  if (offers_to_skip_ > 0 && --offers_to_skip_ > 0) return 0;
  if (state != kIdle) return 0;
  pipeline.from.store(from, std::memory_order_relaxed);
  pipeline.size.store(size, std::memory_order_relaxed);
  pipeline.filled.store(0, std::memory_order_relaxed);
  pipeline.drained.store(0, std::memory_order_relaxed);
  state.store(kRequested, std::memory_order_release);

  const auto is_answered = [&] { return state != kRequested; };
  const auto may_serve = [&] { return reverse.chooser != nullptr && reverse.is_offered(); };
  spin_until(kOfferPatience, [&] { return is_answered() || may_serve(); });
  const auto start = std::chrono::steady_clock::now();
  const bool has_served = !is_answered() && may_serve() && reverse.chooser->takes_turns() &&
                          reverse.writer->serve(*reverse.control, *reverse.pipeline);
  const bool is_taken = has_served ? spin_until(kPatienceAfterServing, is_answered) : is_answered();
  if (!is_taken) offers_to_skip_ = 4;
  size_t done = 0;
  for (uint32_t chunk = 0; is_taken && done < size; ++chunk) {
    spin_until(kChunkPatience, [&] { return pipeline.filled > chunk || state == kFinished; });
    if (pipeline.filled <= chunk) break;
    const size_t length = std::min(Pipeline::kChunk, size - done);
    std::memcpy(to + done, pipeline.chunks[chunk % Pipeline::kChunks].data(), length);
    pipeline.drained.store(chunk + 1, std::memory_order_release);
    done += length;
  }
  PipelineState seen = state;
  while (!state.compare_exchange_weak(seen, seen == kCopying ? kAbandoned : kIdle)) {
  }
  if (has_served && done == size) {
    reverse.chooser->note_turns(size, std::chrono::steady_clock::now() - start);
  }
  return done;
}

std::shared_ptr<void> PipelineWriter::allow(uint64_t address, size_t size) {
  if (!allowed_) allowed_ = std::make_shared<Ranges>();
  const auto range = allowed_->emplace(address, size);
  return {nullptr, [ranges = allowed_, range](void* /*nothing*/) { ranges->erase(range); }};
}

// It looks only at the last range that starts at or before `from`. A wrong refusal is harmless.
bool PipelineWriter::is_allowed(uint64_t from, size_t size) const {
  if (!allowed_) return false;
  const auto after = allowed_->upper_bound(from);
  if (after == allowed_->begin()) return false;
  const auto& [start, length] = *std::prev(after);
  return size <= length && from - start <= length - size;
}

// Between cores that share no cache, a CooperativeRead is faster. Some reads are taken regardless,
// so that the writer notices when the cores have moved.
bool PipelineWriter::is_worthwhile(size_t size) {
  return size < CooperativeRead::kMinSize || !writer_.is_non_temporal() || ++declined_ % 8 == 0;
}

bool PipelineWriter::serve(RingControl& control, Pipeline& pipeline) {
  std::atomic<PipelineState>& state = control.pipeline_state;
  if (PipelineState offered = kRequested; !state.compare_exchange_strong(offered, kCopying)) {
    return false;
  }
  const uint64_t from = pipeline.from;
  const size_t size = pipeline.size;
  const size_t end = is_allowed(from, size) && is_worthwhile(size) ? size : 0;
  uint32_t chunk = 0;
  const auto has_room = [&] { return chunk - pipeline.drained < Pipeline::kChunks; };
  for (size_t done = 0; done < end && spin_until(kChunkPatience, has_room);) {
    const size_t length = std::min(Pipeline::kChunk, end - done);
    writer_.write(pipeline.chunks[chunk % Pipeline::kChunks].data(),
                  bytes_at(reinterpret_cast<const void*>(from + done), length));
    pipeline.filled.store(++chunk, std::memory_order_release);
    done += length;
  }
  if (state.exchange(kFinished) == kAbandoned) state = kIdle;
  return chunk != 0;
}

}  // namespace xe::shm
