// Each test is a process of its own, so it chooses its machine before it first calls Level Zero.
#pragma once

#include <criterion/criterion.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "ze_app.hpp"

using namespace ze_app;

using Bytes = std::vector<uint8_t>;

constexpr size_t kKiB = 1024, kMiB = 1024 * kKiB;
constexpr uint64_t kSecond = 1'000'000'000;

inline void with(const char* name, const char* value) { setenv(name, value, 1); }
// For tests of what only the host backing has: files to read and map, checked kernels, exact
// timing.
inline void need_host_backing() {
  const char* backing = std::getenv("XE_SIM_BACKING");
  if (backing && std::strcmp(backing, "host") != 0) cr_skip_test("needs the host backing");
}

inline void on_battlemage() { with("XE_SIM_PROFILE", "battlemage"); }
inline void change(const char* name, const char* value) { cr_assert_eq(sim().set(name, value), 0); }

inline bool is_open(int fd) { return fcntl(fd, F_GETFD) >= 0; }
inline size_t size_of_dmabuf(int fd) { return lseek(fd, 0, SEEK_END); }

// What a NIC would read.
inline Bytes read_dmabuf(int fd, size_t offset, size_t size) {
  need_host_backing();
  Bytes bytes(size);
  cr_assert_eq(pread(fd, bytes.data(), size, offset), static_cast<ssize_t>(size));
  return bytes;
}

inline Memory filled(const Gpu& gpu, size_t size, uint32_t seed, Kind kind = Kind::device) {
  auto memory = gpu.alloc(size, kind);
  gpu.upload(memory.get(), pattern(size, seed));
  return memory;
}

using MapToHost = ze_result_t(ze_context_handle_t, const void*, void**, void*);

template <class Function>
Function* extension(const char* name) {
  void* address = nullptr;
  zeDriverGetExtensionFunctionAddress(driver(), name, &address);
  return reinterpret_cast<Function*>(address);
}

// A function that only newer loaders have.
template <class Function>
Function* newer(const char* name) {
  void* address = dlsym(RTLD_DEFAULT, name);
  if (!address) cr_skip_test("this loader has no %s; loader.suite tries a newer one", name);
  return reinterpret_cast<Function*>(address);
}

// An asynchronous immediate list, with events.
class Async {
 public:
  explicit Async(const Gpu& gpu, uint32_t ordinal = 0) {
    auto queue = described<ze_command_queue_desc_t>(ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC);
    queue.mode = ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS;
    queue.ordinal = ordinal;
    ZE_APP_CALL(zeCommandListCreateImmediate, gpu.context(), gpu.device(), &queue, &list);
    auto pool = described<ze_event_pool_desc_t>(ZE_STRUCTURE_TYPE_EVENT_POOL_DESC);
    pool.flags = ZE_EVENT_POOL_FLAG_HOST_VISIBLE;
    pool.count = 256;
    ZE_APP_CALL(zeEventPoolCreate, gpu.context(), &pool, 0, nullptr, &pool_);
  }
  Async(const Async&) = delete;
  Async& operator=(const Async&) = delete;
  ~Async() {
    for (auto* event : copied_) zeEventHostSynchronize(event, kSecond);
    for (auto* event : events_) zeEventDestroy(event);
    zeEventPoolDestroy(pool_);
    zeCommandListDestroy(list);
  }

  ze_event_handle_t event() {
    auto descriptor = described<ze_event_desc_t>(ZE_STRUCTURE_TYPE_EVENT_DESC);
    descriptor.index = events_.size();
    descriptor.signal = descriptor.wait = ZE_EVENT_SCOPE_FLAG_HOST;
    ZE_APP_CALL(zeEventCreate, pool_, &descriptor, &events_.emplace_back());
    return events_.back();
  }

  ze_event_handle_t copy(void* to, const void* from, size_t size,
                         ze_event_handle_t after = nullptr) {
    auto* done = event();
    ZE_APP_CALL(zeCommandListAppendMemoryCopy, list, to, from, size, done, after ? 1 : 0, &after);
    copied_.push_back(done);
    return done;
  }

  ze_command_list_handle_t list = nullptr;

 private:
  ze_event_pool_handle_t pool_ = nullptr;
  std::vector<ze_event_handle_t> events_;
  std::vector<ze_event_handle_t> copied_;
};

inline ze_result_t wait_for(ze_event_handle_t event) {
  return zeEventHostSynchronize(event, UINT64_MAX);
}

inline ze_result_t try_copy(const Gpu& gpu, void* to, const void* from, size_t size) {
  return zeCommandListAppendMemoryCopy(gpu.list(), to, from, size, nullptr, 0, nullptr);
}
