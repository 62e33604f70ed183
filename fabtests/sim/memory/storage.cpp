#include "memory/storage.hpp"

#include "memory/files.hpp"
#include "memory/migration.hpp"
#include "memory/watch.hpp"

namespace xe::sim {

bool Export::is_intact() {
  if (fd_ < 0) return false;
  const auto now = inode_of(fd_);
  if (!now || !inode_ || now == inode_) return true;
  violation("descriptor " + std::to_string(fd_) + " belongs to the driver, but was closed");
  fd_ = -1;
  return false;
}

int Export::acquire(int source) {
  if (!is_intact()) {
    fd_ = duplicate(source).release();
    inode_ = inode_of(fd_);
    references_ = 0;
  }
  ++references_;
  return fd_;
}

void Export::release() {
  if (fd_ >= 0 && --references_ == 0) close();
}

void Export::close() {
  if (is_intact()) ::close(std::exchange(fd_, -1));
}

Storage::~Storage() {
  if (!cpu_view) return;
  forget_migration(cpu_view.get());
  forget_mappings(cpu_view.get(), capacity);
}

}  // namespace xe::sim
