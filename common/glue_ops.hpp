// What the provider does for the MPI glue alone, beyond fi_xe_verbs_process_ops. It is no public
// interface, but it follows the same rules: the table grows only at its end, and a call that fails
// returns a negative FI_E* number and leaves its cause in last_error.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

struct fi_xe_verbs_device;

namespace xe {

// A tagged endpoint in a domain of its own, which the MPI library knows nothing of. The glue
// serialises the calls on it.
struct GlueEndpoint;
using GlueEndpointName = std::array<std::byte, 56>;

struct GlueRegion;

// An application's in-order command list, and an event in it; see gpu/application_list.hpp.
struct GlueList;
struct GlueEvent;

constexpr uint64_t kAnyGluePeer = UINT64_MAX;

// What a turn of the provider's service thread has found; see its ServiceThread::Turn.
enum class GlueTurn { skipped, idle, waiting, worked };

struct GlueMessage {
  void* address;
  size_t size;
  bool cpu_reachable;  // If true, a small message costs no driver query.
  uint64_t peer;
  uint64_t tag;
  uint64_t data;  // A send's remote CQ data.
  void* context;
};

struct GlueCompletion {
  void* context;
  size_t size;    // Of a received message.
  uint64_t data;  // The same.
  int error;      // A positive FI_E* number, whose cause is in last_error, or zero.
};

}  // namespace xe

struct fi_xe_verbs_glue_ops {
  size_t size;

  // Whether FI_XE_VERBS_PROGRESS is on.
  bool (*progress_is_wanted)();
  // The hook is called whenever the application finds a CQ empty, with no lock of the provider's
  // held. It returns whether it got any work done.
  void (*set_idle_hook)(bool (*hook)());
  // Adds to the counter device_eager_bytes.
  void (*count_device_eager)(uint64_t bytes);
  // How many of the `limit` bytes at a device address lie in its allocation. Adjacent mappings of
  // virtual memory are one allocation if they hold all of those bytes.
  int (*size_in_allocation)(const void* address, size_t limit, size_t* size);

  // The service thread calls `take_turn` when a peer waits for this process. It is to poll the
  // endpoint, unless another thread is using it.
  int (*open_endpoint)(xe::GlueEndpoint** endpoint, xe::GlueEndpointName* name,
                       xe::GlueTurn (*take_turn)());
  void (*close_endpoint)(xe::GlueEndpoint* endpoint);
  // A name that has been inserted before gets the same number again.
  int (*insert)(xe::GlueEndpoint* endpoint, const xe::GlueEndpointName* name, uint64_t* peer);
  // Returns 1 if the send is complete already, and then gives no completion. Either call may return
  // -FI_EAGAIN.
  int (*send)(xe::GlueEndpoint* endpoint, const xe::GlueMessage* message);
  int (*receive)(xe::GlueEndpoint* endpoint, const xe::GlueMessage* message);
  // `progress` returns 1 if anything happened. Then `take` returns 1 for each completion, and 0
  // after the last.
  int (*progress)(xe::GlueEndpoint* endpoint);
  int (*take)(xe::GlueEndpoint* endpoint, xe::GlueCompletion* completion);
  // Whether no peer waits for this endpoint to finish an operation that it has begun.
  bool (*is_idle)(xe::GlueEndpoint* endpoint);

  // Peers may read and write a region, at offsets from its start.
  int (*open_region)(xe::GlueEndpoint* endpoint, void* address, size_t size, uint64_t* key,
                     xe::GlueRegion** region);
  void (*close_region)(xe::GlueRegion* region);
  // Starts a put or a get of the message's bytes. It may return -FI_EAGAIN.
  int (*access)(xe::GlueEndpoint* endpoint, const xe::GlueMessage* message, bool writes,
                uint64_t key, uint64_t offset);
  // Begins or ends a wait for an answer. A peer that is late with one has its service thread woken.
  void (*await_peer)(xe::GlueEndpoint* endpoint, uint64_t peer, bool waits);
  // Fails if the peer is known to be lost.
  int (*check_peer)(xe::GlueEndpoint* endpoint, uint64_t peer);

  // Stops the provider from printing why it refuses a call.
  void (*go_quiet)();
  // While it is set, endpoints that this thread opens are MPI's. Their sends never wait for the
  // receiver to poll: neither with FI_EAGAIN, nor for a default of FI_DELIVERY_COMPLETE.
  void (*set_opening_for_mpi)(bool opening);
  // Whether `classify` is known not to find device memory there. It makes no driver call.
  bool (*is_known_not_device)(const void* address);

  int (*open_list)(fi_xe_verbs_device* device, void* ze_command_list, xe::GlueList** list);
  void (*close_list)(xe::GlueList* list);
  // While it is set, this thread's launches are appended to the list, and give no work.
  void (*set_list_for_launches)(xe::GlueList* list);
  int (*make_event)(xe::GlueList* list, bool signalled_by_host, xe::GlueEvent** event);
  void (*release_event)(xe::GlueEvent* event);
  // Has the list signal the event, or wait for the host to. If this or `signal_event` fails, so
  // does every later `test_event` on the list.
  int (*append_event)(xe::GlueEvent* event);
  int (*signal_event)(xe::GlueEvent* event);
  // Returns 1 once the list has signalled it.
  int (*test_event)(xe::GlueEvent* event, uint64_t timeout_ns);

  // Adds to the counter ipc_bytes, for a kernel that reads or writes a peer's memory.
  void (*count_ipc)(uint64_t bytes);
  // The profiler's function is called for all staged bytes, on the thread that stages them.
  void (*watch_staging)(void (*watcher)(uint64_t bytes, std::string_view reason));
};
