// The memory files that stand for dma-bufs. A file's name says what it is, to any process.
#pragma once

#include <sys/types.h>

#include <optional>

#include "core/backing.hpp"

namespace xe::sim {

struct Label {
  bool on_device = false;
  unsigned card = 0;
  // Set on a facade: a file that is exported in place of storage which a NIC or a CPU cannot read
  // as it is. The storage itself is descriptor `fd` of process `pid`.
  pid_t pid = 0;
  int fd = -1;

  std::string text() const;
};

// Empty unless `fd` is one of these files.
std::optional<Label> label_of(int fd);

UniqueFd create_file(const std::string& label, size_t size);
size_t size_of_file(int fd);
// Zero if `fd` is not open, and nothing if the system cannot say.
std::optional<ino_t> inode_of(int fd);
UniqueFd duplicate(int fd);
// Another process's descriptor. Empty if there is none or access is denied.
UniqueFd fetch(pid_t pid, int fd);

// Inaccessible addresses, with at least a page more after them.
std::shared_ptr<std::byte> reserve_addresses(size_t size, size_t alignment);
// Replaces what is at `at`, which must lie in such addresses.
void map_file_at(std::byte* at, size_t size, int fd, off_t offset);

// The pieces end to end, with an inaccessible page after them. Not counted as a CPU mapping.
std::shared_ptr<std::byte> map_files(std::span<const Piece> pieces, size_t alignment = 0);

// The C library's own functions, whether or not this library is preloaded.
void* system_mmap(void* at, size_t size, int protection, int flags, int fd, off_t offset);
int system_munmap(void* at, size_t size);

}  // namespace xe::sim
