#include "profile/recorder.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <thread>

#include "common/error.hpp"

namespace xe::profile {
namespace {

constexpr uint64_t kEventsInChunk = 1 << 15;
constexpr const char* kOverflow = "(others)";

template <class Clock>
uint64_t nanoseconds() {
  return std::chrono::nanoseconds(Clock::now().time_since_epoch()).count();
}

uint32_t thread_number() {
  static constinit std::atomic<uint32_t> threads = 0;
  static thread_local const uint32_t number = threads++;
  return number;
}

// The mapping has room for every event, though the file grows only as they come.
Result<Recorder*> open_recorder(const char* path) {
  UniqueFd file(::open(path, O_RDWR | O_CLOEXEC));
  if (!file) return fail_call(path);
  const bool is_whole = ::lseek(file.get(), 0, SEEK_END) >= off_t{sizeof(Record)};
  void* memory = ::mmap(nullptr, sizeof(Record) + Record::kMaxEvents * sizeof(Event),
                        PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (memory == MAP_FAILED) return fail_call(path);
  Record& record = *static_cast<Record*>(memory);
  if (!is_whole || record.magic.view() != Record::kMagic || record.version != Record::kVersion) {
    return fail(FI_EINVAL, "{} is not a record of this release", path);
  }
  int32_t nobody = 0;
  if (!std::atomic_ref(record.pid).compare_exchange_strong(nobody, ::getpid())) return nullptr;
  return new Recorder(std::move(file), record);
}

// A detour if there was one, and otherwise the path that most bytes took.
size_t main_path(const PathBytes& moved) {
  for (size_t detour = 0; detour < kDetours; ++detour) {
    if (moved[detour] != 0) return detour;
  }
  return std::ranges::max_element(moved) - moved.begin();
}

}  // namespace

Recorder* Recorder::get() {
  static Recorder* const recorder = []() -> Recorder* {
    const char* path = std::getenv(kRecordVariable);
    const auto opened = path != nullptr ? open_recorder(path) : nullptr;
    if (!opened) fmt::print(stderr, "xe_mpi_profile: cannot record: {}\n", opened.error().cause);
    return opened.value_or(nullptr);
  }();
  return recorder;
}

Recorder::Recorder(UniqueFd file, Record& record)
    : file_(std::move(file)),
      record_(record),
      clock_offset_(nanoseconds<std::chrono::system_clock>() -
                    nanoseconds<std::chrono::steady_clock>()) {
  record_.first_start = record_.last_end = now();
}

uint64_t Recorder::now() const { return clock_offset_ + nanoseconds<std::chrono::steady_clock>(); }

void Recorder::enter(const char* call, uint64_t start) {
  const std::lock_guard lock(mutex_);
  record_.threads[thread_number() % record_.threads.size()] = {{call}, start};
}

void Recorder::leave(const FinishedCall& call) {
  PathBytes moved{};
  std::ranges::transform(call.after, call.before, moved.begin(), std::minus());
  const size_t path = main_path(moved);

  const std::lock_guard lock(mutex_);
  const uint32_t index = row_for(call.name, call.memory, moved[path] != 0 ? kPaths[path].name : "");
  Row& row = record_.rows[index];
  ++row.calls;
  row.bytes += call.bytes;
  row.moved += moved[path];
  row.nanoseconds += call.end - call.start;
  record_.moved = call.after;
  record_.last_end = std::max(record_.last_end, call.end);
  if (record_.traces != 0) {
    add_event({call.start, call.end - call.start, call.bytes, index, thread_number()});
  }
  record_.threads[thread_number() % record_.threads.size()] = {};
}

// Here and below, a count grows only after its entry is whole, since the rank may die at any time.
uint32_t Recorder::row_for(const char* call, const char* memory, const char* path) {
  const uint32_t last = record_.rows.size() - 1;
  const auto [found, is_new] =
      rows_.try_emplace({call, memory, path}, std::min(record_.row_count, last));
  if (is_new && record_.row_count <= last) {
    record_.rows[found->second] =
        found->second < last ? Row{{call}, {memory}, {path}} : Row{{kOverflow}, {}, {}};
    ++std::atomic_ref(record_.row_count);
  }
  return found->second;
}

// Blocks are reserved before they are touched, since a full disk would otherwise raise SIGBUS.
void Recorder::add_event(const Event& event) {
  if (record_.events == record_.capacity && record_.capacity < Record::kMaxEvents &&
      ::posix_fallocate(file_.get(), sizeof(Record) + record_.capacity * sizeof(Event),
                        kEventsInChunk * sizeof(Event)) == 0) {
    record_.capacity += kEventsInChunk;
  }
  auto* const ring = reinterpret_cast<Event*>(&record_ + 1);
  if (record_.capacity != 0) ring[record_.events % record_.capacity] = event;
  ++std::atomic_ref(record_.events);
}

void Recorder::add_staging(const char* call, std::string_view reason, uint64_t bytes) {
  const Staging wanted{{call}, reason};
  const std::lock_guard lock(mutex_);
  auto& stagings = record_.stagings;
  const auto end = stagings.begin() + std::min<size_t>(record_.staging_count, stagings.size() - 1);
  const auto found = std::find_if(stagings.begin(), end, [&](const Staging& known) {
    return known.call.bytes == wanted.call.bytes && known.reason.bytes == wanted.reason.bytes;
  });
  if (found == stagings.begin() + record_.staging_count) {
    *found = found != &stagings.back() ? wanted : Staging{{kOverflow}, {kOverflow}};
    ++std::atomic_ref(record_.staging_count);
  }
  found->bytes += bytes;
}

void Recorder::flush() { ::fdatasync(file_.get()); }

void Recorder::await_report() {
  if (record_.pid != ::getpid() || record_.reporter.pid == 0) return;
  std::atomic_ref(record_.exiting) = 1;
  while (!record_.reporter.has_ended()) std::this_thread::sleep_for(std::chrono::milliseconds(10));
}

}  // namespace xe::profile
