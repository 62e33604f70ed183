// Memory mappings, and shared-memory segments that processes pass to each other as descriptors.
#pragma once

#include <cstddef>
#include <utility>

#include "common/error.hpp"
#include "common/unique_fd.hpp"

namespace xe {

// Owns a readable and writable mapping.
class Mapping {
 public:
  // Maps the first `size` bytes of `fd`. The descriptor may be closed afterwards.
  static Result<Mapping> shared(int fd, size_t size);
  // Maps private, zeroed pages, which use no memory until they are touched.
  static Result<Mapping> anonymous(size_t size);

  Mapping() = default;
  Mapping(Mapping&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)), size_(std::exchange(other.size_, 0)) {}
  Mapping& operator=(Mapping other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Mapping();

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }

 private:
  static Result<Mapping> map(int flags, int fd, size_t size);

  std::byte* data_ = nullptr;
  size_t size_ = 0;
};

// Creates a zeroed memfd. It has no name in any file system, so a crash leaves nothing behind;
// `label` shows only in /proc. It is sealed against shrinking, which would raise SIGBUS in another
// process that maps it.
Result<UniqueFd> create_segment(const char* label, size_t size);

// Maps a segment from another process, after checking that it is sealed and large enough.
Result<Mapping> map_segment(int fd, size_t size);

}  // namespace xe
