// A window that the glue implements itself. MPI's window is only its handle, and holds its name,
// info, attributes and error handler. Any thread may use it, and failures are thrown.
//
// window.cpp creates and frees it, access.cpp starts its operations, and epochs.cpp completes them.
#pragma once

#include <deque>
#include <map>
#include <set>

#include "engine/executor.hpp"
#include "window/exposure.hpp"
#include "window/storage.hpp"

namespace xe::glue {

// What one operation reads and writes.
struct WindowAccess {
  int rank;
  Data target;  // Its addresses are offsets in the target's part.
  Update update;
  std::optional<Data> origin{};
  std::optional<Data> result{};
};

class Window {
 public:
  // What each rank tells the others of its part.
  struct Part {
    MPI_Aint size;
    MPI_Aint unit;
    uint64_t key;  // Of its region at the engine's endpoint.
    bool on_device;
  };

  // Collective. `flavor` is an MPI_WIN_FLAVOR, and `base` is null for a dynamic window.
  Window(Team& team, MPI_Comm comm, int flavor, void* base, MPI_Aint size, MPI_Aint unit,
         Storage storage);
  Window(const Window&) = delete;
  Window& operator=(const Window&) = delete;
  ~Window();
  // Collective. On return no rank uses the window any more.
  void close();

  bool has_rank(int rank) const { return rank >= 0 && rank < std::ssize(parts_); }
  bool is_dynamic() const { return flavor_ == MPI_WIN_FLAVOR_DYNAMIC; }
  const Part& part(int rank) const { return parts_[rank]; }
  // Returns where the program may load and store a rank's part, if anywhere.
  std::optional<void*> shared_address(int rank) const;
  // Returns the lowest rank that has such a part which is not empty, or else zero.
  int first_shared_rank() const;
  // Returns the value of a predefined attribute, as MPI_Win_get_attr gives it.
  std::optional<void*> attribute(int key);

  void attach(const void* address, size_t size);
  void detach(const void* address);

  // Starts an operation in an open epoch. Returns its task, or null if it is complete already.
  std::shared_ptr<Task> start(const WindowAccess& access);

  static constexpr int kAllRanks = -1000;
  // Completes the operations to a rank, or to all, at both ends.
  void flush(int rank);
  void fence(int assertions);
  void lock(int rank, bool exclusive, int assertions);
  void unlock(int rank);
  void post(const std::vector<int>& origins, int assertions);
  void start_epoch(const std::vector<int>& targets, int assertions);
  void complete_epoch();
  // Ends the exposure epoch if its origins are done, and returns whether they were.
  bool end_exposure(bool waits);

 private:
  // A fence opens an epoch only if an operation follows it.
  enum class Epoch { none, after_fence, fence, start, lock, lock_all };

  struct Unfinished {
    std::deque<std::shared_ptr<Task>> tasks;
    uint64_t retired = 0;
  };

  struct SentShapes {
    std::array<ShapePointer, kShapeSlots> slots;
    int next = 0;
  };

  void check_epoch_for(int rank);
  void check_no_access_epoch() const;
  void access_mapped(const WindowAccess& access, const Storage::Mapped& mapped) const;
  void add_direct(Schedule& schedule, const WindowAccess& access) const;
  void add_request(Executor& task, const WindowAccess& access);
  std::shared_ptr<Executor> make_task(int rank);
  Request& add_header(Executor& task, int rank, const Update& update, size_t inline_size) const;
  void finish_operations(int rank, size_t may_remain = 0);
  Status finish(int rank);
  std::vector<std::shared_ptr<Executor>> request_locks(int rank, Action action);
  std::shared_ptr<Executor> receive_signals(uint64_t kind, std::span<const int> ranks);
  void send_signals(uint64_t kind, std::span<const int> ranks);
  void close_region();
  void barrier();
  Storage::Mapped mapped(int rank);

  std::shared_ptr<const Roster> roster_;
  const uint64_t id_;
  const unsigned generation_;
  int flavor_;
  int model_ = MPI_WIN_UNIFIED;
  std::byte* base_;
  MPI_Aint size_;
  int unit_;
  bool is_on_host_;
  Storage storage_;
  UpdateMutex own_mutex_;  // It is used where the storage has none.
  std::shared_ptr<Exposure> exposure_;
  GlueRegion* region_ = nullptr;
  std::vector<Part> parts_;

  // It guards what follows, and is not held while anything waits for another rank's program.
  std::mutex mutex_;
  uint64_t next_task_;
  uint64_t barriers_ = 0;
  std::map<int, Unfinished> unfinished_;
  std::set<int> with_unfinished_;
  std::map<int, SentShapes> sent_shapes_;
  Status failure_;  // The first that no call has reported yet.
  Epoch epoch_ = Epoch::none;
  std::map<int, bool> locks_;  // For each locked rank, or kAllRanks, whether its server knows.
  std::vector<int> targets_;   // Of MPI_Win_start, sorted.
  std::shared_ptr<Task> exposure_epoch_;
};

}  // namespace xe::glue
