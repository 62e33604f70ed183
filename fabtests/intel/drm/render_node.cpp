#include "drm/render_node.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cstring>

#include "machine/machine.hpp"
#include "memory/files.hpp"
#include "memory/purpose.hpp"
#include "memory/watch.hpp"

namespace xe::intel {
namespace {

void tell_version(uapi::Version& version) {
  const char* const name = machine().driver_name();
  if (version.name != nullptr) std::strncpy(version.name, name, version.name_length);
  version.name_length = std::strlen(name);
  version.major = 1;
}

}  // namespace

void RenderNode::ioctl(uint8_t command, void* argument) {
  require(argument != nullptr, EFAULT);
  Lock held(lock_);
  switch (command) {
    case uapi::kVersion:
      return tell_version(as<uapi::Version>(argument));
    case uapi::kGemClose:
      objects_.take(as<uapi::GemClose>(argument).handle, EINVAL);
      return handle_closed(as<uapi::GemClose>(argument).handle);
    case uapi::kPrimeHandleToFd:
      return export_object(as<uapi::PrimeHandle>(argument));
    case uapi::kPrimeFdToHandle:
      return import_object(as<uapi::PrimeHandle>(argument));
    default:
      return driver_ioctl(command, argument, held);
  }
}

void RenderNode::export_object(uapi::PrimeHandle& request) {
  const BufferObject& object = *objects_.at(request.handle);
  require(object.exportable, EPERM);
  request.fd = fcntl(object.file.get(), request.flags & O_CLOEXEC ? F_DUPFD_CLOEXEC : F_DUPFD, 0);
  require(request.fd >= 0, EMFILE);
}

// A dma-buf has one handle in a file, however often it is imported, and one close ends it.
void RenderNode::import_object(uapi::PrimeHandle& request) {
  struct stat status {};
  require(fstat(request.fd, &status) == 0, EBADF);
  require(sim::label_of(request.fd).has_value(), EINVAL);
  for (const auto& [handle, object] : objects_) {
    if (object->inode != status.st_ino) continue;
    request.handle = handle;
    return;
  }
  request.handle = objects_.add(BufferObject::import(request.fd));
}

void* RenderNode::mmap(void* at, size_t size, int protection, int flags, uint64_t offset) {
  const uint32_t handle = offset >> kHandleShift;
  if (handle == 0) return sim::system_mmap(at, size, protection, flags | MAP_ANONYMOUS, -1, 0);
  const Lock held(lock_);
  const BufferObject& object = *objects_.at(handle, EINVAL);
  require(object.file && offset == mmap_offset(handle) && size <= object.size, EINVAL);
  void* const mapped = sim::system_mmap(at, size, protection, flags, object.file.get(), 0);
  if (mapped != MAP_FAILED && Purpose::maps_application_data(object)) {
    sim::watch_mapping(mapped, size);
  }
  return mapped;
}

}  // namespace xe::intel
