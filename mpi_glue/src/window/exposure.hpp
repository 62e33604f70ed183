// One rank's part of a window, as its server sees it, and the steps that serve each request.
// Everything here runs with the engine's lock, and never calls MPI.
#pragma once

#include <chrono>
#include <list>
#include <map>

#include "engine/schedule.hpp"
#include "engine/team.hpp"
#include "window/update.hpp"

namespace xe::glue {

class Exposure {
 public:
  // A dynamic window has no `base`, and starts with no memory.
  Exposure(std::shared_ptr<const Roster> roster, std::byte* base, UpdateMutex& mutex)
      : roster_(std::move(roster)), base_(base), mutex_(mutex) {}

  const std::shared_ptr<const Roster>& roster() const { return roster_; }

  void attach(const void* address, size_t size);
  void detach(const void* address);

  // These write the steps that answer a request. `request` must outlive them.
  void serve_access(Schedule& schedule, Request& request, const ShapePointer& shape);
  void serve_lock(Schedule& schedule, int origin, bool exclusive);
  void unlock(int origin);

 private:
  struct Lock {
    int origin;
    bool exclusive;
    bool held;
    std::chrono::steady_clock::time_point since;
  };

  Data target_of(const Request& request, const ShapePointer& shape) const;
  bool holds(const std::byte* address, size_t size) const;
  Span add_access(Schedule& schedule, const Data& target, const Update& update, Span payload);
  void add_device_update(Schedule& schedule, const Data& target, const Update& update, Span payload,
                         const Span& old);
  bool may_hold(const Lock& lock) const;

  std::shared_ptr<const Roster> roster_;
  std::byte* base_;
  UpdateMutex& mutex_;
  std::multimap<const std::byte*, size_t> memory_;
  bool device_is_updating_ = false;
  std::list<Lock> locks_;  // Held or wanted, in the order of the requests.
};

}  // namespace xe::glue
