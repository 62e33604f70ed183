// Device memory that the provider allocates or imports.
#pragma once

#include <sys/types.h>

#include <compare>
#include <cstddef>
#include <memory>
#include <optional>

#include "common/error.hpp"
#include "common/unique_fd.hpp"
#include "gpu/device.hpp"

namespace xe::gpu {

// Identifies an open file. A descriptor's number does not, since the driver closes and reopens
// them.
struct FileId {
  dev_t device;
  ino_t inode;
  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 sees a zero in the generated body.
  auto operator<=>(const FileId&) const = default;
};

std::optional<FileId> file_id(int fd);
Result<UniqueFd> duplicate(int fd);
Result<size_t> dmabuf_size(int fd);

class OwnedAllocation {
 public:
  // Allocates memory on one tile, uncompressed and outside any pool.
  static Result<std::unique_ptr<OwnedAllocation>> exportable(Device& device, size_t size);
  // Imports a dma-buf anew at each call, so use import_dmabuf instead. The descriptor stays the
  // caller's.
  static Result<std::unique_ptr<OwnedAllocation>> import(Device& device, int dmabuf);

  OwnedAllocation(Device& device, size_t size) : device_(device), size_(size) {}
  OwnedAllocation(const OwnedAllocation&) = delete;
  OwnedAllocation& operator=(const OwnedAllocation&) = delete;
  ~OwnedAllocation();

  Device& device() const { return device_; }
  std::byte* address() const { return static_cast<std::byte*>(address_); }
  size_t size() const { return size_; }

  // Frees the memory now, for a caller that must know whether that worked. Otherwise the destructor
  // frees it.
  Status free();

  // Takes on a descriptor of the driver's, and closes it if the free leaves it open.
  void close_after_free(int fd);

 private:
  Status allocate(void* extension);
  void forget_fd_if_closed();

  Device& device_;
  size_t size_;
  void* address_ = nullptr;

  // The descriptor that an import was made from, or that an export left with the driver. Depending
  // on its version the driver closes it at once, with the memory, or never.
  UniqueFd driver_fd_;
  std::optional<FileId> driver_file_;
};

}  // namespace xe::gpu
