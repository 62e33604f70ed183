// Creates, checks and maps memfd segments and anonymous memory.
#include "util/mapping.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

namespace xe {

Result<Mapping> Mapping::map(int flags, int fd, size_t size) {
  void* data = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, fd, 0);
  if (data == MAP_FAILED) return fail_call("mmap");
  Mapping mapping;
  mapping.data_ = static_cast<std::byte*>(data);
  mapping.size_ = size;
  return mapping;
}

Result<Mapping> Mapping::shared(int fd, size_t size) { return map(MAP_SHARED, fd, size); }

Result<Mapping> Mapping::anonymous(size_t size) {
  return map(MAP_PRIVATE | MAP_ANONYMOUS, -1, size);
}

Mapping::~Mapping() {
  if (data_ != nullptr) ::munmap(data_, size_);
}

Result<UniqueFd> create_segment(const char* label, size_t size) {
  UniqueFd fd(::memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!fd) return fail_call("memfd_create");
  if (::ftruncate(fd.get(), static_cast<off_t>(size)) != 0) return fail_call("ftruncate");
  if (::fcntl(fd.get(), F_ADD_SEALS, F_SEAL_SHRINK) != 0) return fail_call("F_ADD_SEALS");
  return fd;
}

Result<Mapping> map_segment(int fd, size_t size) {
  struct stat status {};
  if (::fstat(fd, &status) != 0) return fail_call("fstat");
  const int seals = ::fcntl(fd, F_GET_SEALS);
  if (seals < 0 || !(seals & F_SEAL_SHRINK) || static_cast<size_t>(status.st_size) < size) {
    return fail(FI_EINVAL, "the peer's segment is not a sealed one of {} bytes", size);
  }
  return Mapping::shared(fd, size);
}

}  // namespace xe
