// The descriptor that the driver keeps for an exported piece, and when it closes it.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>

namespace xe::sim {

// Intel's driver counts references beside the memory and not in it. So a descriptor that nothing
// closed before the memory went stays open, and keeps the memory allocated.
class Export {
 public:
  Export() = default;
  Export(const Export&) = delete;
  Export& operator=(const Export&) = delete;
  ~Export();

  // The same number each time.
  int open(int source);
  // The first reference records its address, and only a free of that address finds the descriptor.
  void add_reference(uint64_t address);
  bool is_counted_at(uint64_t address) const { return references_ != 0 && address_ == address; }
  // The last one closes the descriptor. One that was never counted stays open.
  void drop_reference();
  void close();
  int fd() const { return fd_; }

 private:
  bool is_intact();

  int fd_ = -1;
  std::optional<ino_t> inode_;
  unsigned references_ = 0;
  uint64_t address_ = 0;
};

// Whether `fd` is a counted descriptor that has outlived its memory.
bool is_abandoned_export(int fd);

}  // namespace xe::sim
