#include "memory/files.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>

#include "core/state.hpp"

namespace xe::sim {

std::string Label::text() const {
  char name[64];
  std::snprintf(name, sizeof name, "xe_sim:%c:%u:%d:%d", on_device ? 'd' : 'h', card, pid, fd);
  return name;
}

std::optional<Label> label_of(int fd) {
  char path[32];
  char name[96] = {};
  std::snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
  Label label;
  char kind = 0;
  if (readlink(path, name, sizeof name - 1) < 0 ||
      std::sscanf(name, "/memfd:xe_sim:%c:%u:%d:%d", &kind, &label.card, &label.pid, &label.fd) !=
          4) {
    return std::nullopt;
  }
  label.on_device = kind == 'd';
  return label;
}

UniqueFd create_file(const std::string& label, size_t size) {
  UniqueFd fd(memfd_create(label.c_str(), MFD_CLOEXEC));
  require(fd && ftruncate(fd.get(), size) == 0, ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
  return fd;
}

size_t size_of_file(int fd) {
  struct stat status {};
  require(fstat(fd, &status) == 0);
  return status.st_size;
}

std::optional<ino_t> inode_of(int fd) {
  struct stat status {};
  if (fstat(fd, &status) != 0 && errno != EBADF) return std::nullopt;
  return status.st_ino;
}

UniqueFd duplicate(int fd) {
  UniqueFd copy(fcntl(fd, F_DUPFD_CLOEXEC, 0));
  require(static_cast<bool>(copy), ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
  return copy;
}

UniqueFd fetch(pid_t pid, int fd) {
  const UniqueFd process(syscall(SYS_pidfd_open, pid, 0));
  return UniqueFd(syscall(SYS_pidfd_getfd, process.get(), fd, 0));
}

std::shared_ptr<std::byte> reserve_addresses(size_t size, size_t alignment) {
  alignment = std::max(alignment, kPage);
  const size_t reserved = size + alignment;
  require(reserved > size, ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
  // As in Intel's driver, this call goes through the global offset table.
  void* area =
      mmap(nullptr, reserved, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(area != MAP_FAILED, ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
  return {static_cast<std::byte*>(pointer_to(round_up(address_of(area), alignment))),
          [=](std::byte*) { system_munmap(area, reserved); }};
}

void map_file_at(std::byte* at, size_t size, int fd, off_t offset) {
  require(system_mmap(at, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, offset) !=
              MAP_FAILED,
          ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
}

std::shared_ptr<std::byte> map_files(std::span<const Piece> pieces, size_t alignment) {
  size_t size = 0;
  for (const Piece& piece : pieces) size += piece.size;
  auto mapping = reserve_addresses(size, alignment);
  std::byte* next = mapping.get();
  for (const Piece& piece : pieces) {
    map_file_at(next, piece.size, piece.fd.get(), 0);
    next += piece.size;
  }
  return mapping;
}

void* system_mmap(void* at, size_t size, int protection, int flags, int fd, off_t offset) {
  static auto* const next = reinterpret_cast<decltype(&mmap)>(dlsym(RTLD_NEXT, "mmap"));
  return next(at, size, protection, flags, fd, offset);
}

int system_munmap(void* at, size_t size) {
  static auto* const next = reinterpret_cast<decltype(&munmap)>(dlsym(RTLD_NEXT, "munmap"));
  return next(at, size);
}

}  // namespace xe::sim
