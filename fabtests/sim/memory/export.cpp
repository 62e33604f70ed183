#include "memory/export.hpp"

#include "core/state.hpp"
#include "memory/files.hpp"

namespace xe::sim {
namespace {

struct Abandoned : std::map<int, std::optional<ino_t>> {};

}  // namespace

Export::~Export() {
  if (references_ != 0) the<Abandoned>()[fd_] = inode_;
}

bool Export::is_intact() {
  if (fd_ < 0) return false;
  const auto now = inode_of(fd_);
  if (!now || !inode_ || now == inode_) return true;
  violation("descriptor " + std::to_string(fd_) + " belongs to the driver, but was closed");
  fd_ = -1;
  references_ = 0;
  return false;
}

int Export::open(int source) {
  if (!is_intact()) {
    fd_ = duplicate(source).release();
    inode_ = inode_of(fd_);
  }
  return fd_;
}

void Export::add_reference(uint64_t address) {
  if (references_++ == 0) address_ = address;
}

void Export::drop_reference() {
  if (references_ != 0 && --references_ == 0) close();
}

void Export::close() {
  references_ = 0;
  if (is_intact()) ::close(std::exchange(fd_, -1));
}

bool is_abandoned_export(int fd) {
  const auto found = the<Abandoned>().find(fd);
  return found != the<Abandoned>().end() && found->second == inode_of(fd);
}

}  // namespace xe::sim
