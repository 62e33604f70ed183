// Keeps some freed blocks for reuse. malloc would give their pages back to the kernel after each
// burst, and faulting them in again takes longer than filling them.
#pragma once

#include <boost/intrusive/list.hpp>
#include <memory_resource>

namespace xe {

// Sizes are rounded up to whole pages, so that blocks of about one size serve each other. It is not
// thread-safe.
class BlockCache final : public std::pmr::memory_resource {
 public:
  explicit BlockCache(size_t max_idle_bytes,
                      std::pmr::memory_resource& upstream = *std::pmr::new_delete_resource())
      : upstream_(upstream), max_idle_bytes_(max_idle_bytes) {}
  BlockCache(const BlockCache&) = delete;
  BlockCache& operator=(const BlockCache&) = delete;
  ~BlockCache() override { trim(0); }

 private:
  // It lies at the start of the block, so that freeing one allocates nothing.
  struct Idle : boost::intrusive::list_base_hook<> {
    size_t size;
    size_t alignment;
  };

  void* do_allocate(size_t bytes, size_t alignment) override;
  void do_deallocate(void* block, size_t bytes, size_t alignment) override;
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }
  void trim(size_t limit);

  std::pmr::memory_resource& upstream_;
  size_t max_idle_bytes_;
  size_t idle_bytes_ = 0;
  boost::intrusive::list<Idle> idle_;  // The most recently freed first.
};

}  // namespace xe
