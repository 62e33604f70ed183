#include "profile/measure.hpp"

#include <dlfcn.h>
#include <rdma/fi_ext_xe_verbs.h>

#include <atomic>
#include <memory>

#include "common/glue_ops.hpp"
#include "profile/recorder.hpp"

namespace xe::profile {
namespace {

// Null until MPI has started, and under another provider.
constinit std::atomic<const fi_xe_verbs_process_ops*> provider = nullptr;
constinit std::atomic<Recorder*> active_recorder = nullptr;

// Whether several threads may be in MPI at once.
constinit std::atomic<bool> has_threads = false;

// The glue changes this when it stands aside for another MPI, whose handles are not ours.
void* mpi_identity() { return ::dlsym(RTLD_DEFAULT, "PMPI_Query_thread"); }
const void* const kOwnMpi = mpi_identity();

// A call within a call, as from a Fortran binding or MPI's file layer, is part of the outer one.
constinit thread_local const char* current_call = nullptr;

void note_staging(uint64_t bytes, std::string_view reason) {
  active_recorder.load()->add_staging(current_call != nullptr ? current_call : "", reason, bytes);
}

// The handle is kept, so that the provider outlives MPI_Finalize.
void find_provider() {
  void* library = ::dlopen("libxe_verbs-fi.so", RTLD_NOW | RTLD_NOLOAD);
  void* entry = library != nullptr ? ::dlsym(library, "fi_xe_verbs_get_process_ops") : nullptr;
  if (entry == nullptr) return;
  const auto* ops = reinterpret_cast<decltype(&fi_xe_verbs_get_process_ops)>(entry)();
  if (ops->size < sizeof *ops || ops->glue->size < sizeof *ops->glue) return;
  ops->glue->watch_staging(note_staging);
  provider = ops;
}

PathBytes read_counters() {
  PathBytes bytes{};
  const fi_xe_verbs_process_ops* ops = provider;
  for (size_t i = 0; ops != nullptr && i < kPaths.size(); ++i) {
    ops->read_counter(kPaths[i].counter, &bytes[i]);
  }
  return bytes;
}

const char* memory_of(const Payload& payload) {
  if (payload.address == nullptr || payload.address == MPI_IN_PLACE) return "";
  const fi_xe_verbs_process_ops* ops = provider;
  fi_xe_verbs_pointer pointer{FI_XE_VERBS_HOST, nullptr};
  if (ops != nullptr && ops->device_count() > 0) ops->classify(payload.address, &pointer);
  if (pointer.kind == FI_XE_VERBS_DEVICE) return "device";
  return pointer.kind == FI_XE_VERBS_SHARED_USM ? "shared" : "host";
}

uint64_t bytes_of(const Payload& payload) {
  MPI_Count size = 0;
  if (payload.count > 0 && payload.type != MPI_DATATYPE_NULL) PMPI_Type_size_x(payload.type, &size);
  return payload.count * size;
}

bool is_finalize(std::string_view call) {
  return call == "MPI_Finalize" || call == "MPI_Session_finalize";
}

void follow_lifecycle(Recorder& recorder, std::string_view call) {
  const bool starts_world = call == "MPI_Init" || call == "MPI_Init_thread";
  if (starts_world || call == "MPI_Session_init") find_provider();
  if (call == "MPI_Session_init") has_threads = true;
  if (starts_world && mpi_identity() == kOwnMpi) {
    int ranks = 0;
    int level = MPI_THREAD_SINGLE;
    if (PMPI_Comm_size(MPI_COMM_WORLD, &ranks) == MPI_SUCCESS) recorder.set_ranks(ranks);
    if (PMPI_Query_thread(&level) == MPI_SUCCESS && level == MPI_THREAD_MULTIPLE)
      has_threads = true;
  }
  if (is_finalize(call)) recorder.set_finalized();
}

[[gnu::destructor]] void at_exit() {
  if (Recorder* recorder = active_recorder) recorder->await_report();
}

// Running out of memory costs the profile an entry, and the program nothing.
void without_failing(glue::FunctionRef<void()> step) noexcept try {
  step();
} catch (const std::exception&) {
  return;
}

}  // namespace

void* next_symbol(const char* name) {
  // RTLD_NEXT goes by the return address, so this must not become a tail call.
  void* volatile symbol = ::dlsym(RTLD_NEXT, name);
  return symbol;
}

int measure(const char* call, const Payload& payload, glue::FunctionRef<int()> next) {
  Recorder* recorder = nullptr;
  if (current_call == nullptr) without_failing([&] { recorder = Recorder::get(); });
  if (recorder == nullptr) return next();
  active_recorder.store(recorder, std::memory_order_release);
  // Rank 0 cannot leave MPI before the others have entered this call.
  if (is_finalize(call)) recorder->flush();

  FinishedCall finished{call, "", 0, 0, 0, read_counters(), {}};
  finished.start = recorder->now();
  recorder->enter(call, finished.start);
  // The error handler of a C++ program may throw.
  const auto leave = [](const char** current) { *current = nullptr; };
  const std::unique_ptr<const char*, decltype(leave)> in_call(&(current_call = call), leave);
  // Another thread may free the datatype during the call, so with threads its size is taken first.
  // With one it is taken afterwards, so that the call itself reports a bad datatype.
  const bool sizes_first = has_threads;
  const uint64_t early_bytes = sizes_first ? bytes_of(payload) : 0;
  const int code = next();
  finished.end = recorder->now();
  finished.after = read_counters();
  if (code == MPI_SUCCESS) {
    finished.memory = memory_of(payload);
    finished.bytes = sizes_first ? early_bytes : bytes_of(payload);
    follow_lifecycle(*recorder, call);
  }
  without_failing([&] { recorder->leave(finished); });
  return code;
}

}  // namespace xe::profile
