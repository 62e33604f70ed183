// One open /dev/dri/renderD* file, and what both kernel drivers do alike.
#pragma once

#include <unistd.h>

#include <cerrno>
#include <map>
#include <mutex>

#include "machine/common.hpp"
#include "memory/buffer_object.hpp"
#include "uapi/drm.hpp"

namespace xe::intel {

// Things by number. As in the kernel, a new one takes the lowest that is free, from 1.
template <class T>
class IdTable {
 public:
  uint32_t add(std::shared_ptr<T> item) {
    uint32_t id = 1;
    for (auto next = items_.begin(); next != items_.end() && next->first == id; ++next) ++id;
    items_[id] = std::move(item);
    return id;
  }

  const std::shared_ptr<T>& at(uint32_t id, int otherwise = ENOENT) const {
    const auto found = items_.find(id);
    require(found != items_.end(), otherwise);
    return found->second;
  }

  std::shared_ptr<T> take(uint32_t id, int otherwise = ENOENT) {
    std::shared_ptr<T> item = at(id, otherwise);
    items_.erase(id);
    return item;
  }

  auto begin() const { return items_.begin(); }
  auto end() const { return items_.end(); }

 private:
  std::map<uint32_t, std::shared_ptr<T>> items_;
};

// Thread-safe. Whatever fails throws Errno.
class RenderNode {
 public:
  explicit RenderNode(unsigned card) : card_(card) {}
  virtual ~RenderNode() = default;

  unsigned card() const { return card_; }
  // A forked child has the descriptor, but none of the threads behind it.
  bool is_inherited() const { return opener_ != getpid(); }

  void ioctl(uint8_t command, void* argument);
  void* mmap(void* at, size_t size, int protection, int flags, uint64_t offset);

 protected:
  using Lock = std::unique_lock<std::mutex>;

  // A command that waits releases the lock first.
  virtual void driver_ioctl(uint8_t command, void* argument, Lock& held) = 0;
  virtual void handle_closed(uint32_t /*handle*/) {}

  // What to pass to mmap. Handle 0 gives xe's PCI barrier, a page whose stores go nowhere.
  static uint64_t mmap_offset(uint32_t handle) { return uint64_t{handle} << kHandleShift; }

  IdTable<BufferObject> objects_;

 private:
  static constexpr unsigned kHandleShift = 40;

  void export_object(uapi::PrimeHandle& request);
  void import_object(uapi::PrimeHandle& request);

  const unsigned card_;
  const pid_t opener_ = getpid();
  std::mutex lock_;
};

template <class T>
T& as(void* argument) {
  return *static_cast<T*>(argument);
}

std::unique_ptr<RenderNode> open_xe(unsigned card);
std::unique_ptr<RenderNode> open_i915(unsigned card);

}  // namespace xe::intel
