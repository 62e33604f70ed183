#include "memory/buffer_object.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cerrno>

#include "machine/common.hpp"
#include "machine/differences.hpp"
#include "memory/files.hpp"
#include "memory/purpose.hpp"

namespace xe::intel {
namespace {

UniqueFd duplicate_high(int fd) {
  UniqueFd copy(fcntl(fd, F_DUPFD_CLOEXEC, kFirstHandleDescriptor));
  return copy ? std::move(copy) : UniqueFd(fcntl(fd, F_DUPFD_CLOEXEC, 0));
}

}  // namespace

std::shared_ptr<BufferObject> BufferObject::create(unsigned card, uint64_t size, bool in_vram) {
  sim::Label label;
  label.on_device = in_vram && !Purpose::is(Purpose::Kind::shared_allocation);
  label.card = card;
  const UniqueFd file(memfd_create(label.text().c_str(), MFD_CLOEXEC));
  require(file && ftruncate(file.get(), size) == 0, ENOMEM);
  auto object = import(file.get());
  object->for_application = Purpose::is(Purpose::Kind::device_allocation);
  return object;
}

std::shared_ptr<BufferObject> BufferObject::import(int dmabuf) {
  struct stat status {};
  require(fstat(dmabuf, &status) == 0, EBADF);
  const auto label = sim::label_of(dmabuf);
  require(label.has_value(), EINVAL);
  const uint64_t size = status.st_size;
  void* const view = sim::system_mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, dmabuf, 0);
  require(view != MAP_FAILED, ENOMEM);

  auto object = std::make_shared<BufferObject>();
  object->bytes = {static_cast<std::byte*>(view),
                   [size](std::byte* first) { sim::system_munmap(first, size); }};
  object->file = duplicate_high(dmabuf);
  require(static_cast<bool>(object->file), ENOMEM);
  object->inode = status.st_ino;
  object->size = size;
  object->for_application = true;
  object->on_device = label && label->on_device;
  return object;
}

std::shared_ptr<BufferObject> BufferObject::of_user_pages(uint64_t address, uint64_t size) {
  require(size != 0 && (address | size) % kPage == 0, EINVAL);
  auto object = std::make_shared<BufferObject>();
  object->bytes = {pointer_from<std::byte>(address), [](std::byte*) {}};
  object->size = size;
  object->exportable = false;
  return object;
}

}  // namespace xe::intel
