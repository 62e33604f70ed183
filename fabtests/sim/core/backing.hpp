// What really holds device memory and does the work: host memory and the CPU, or a CUDA device.
// A `std::byte*` here is the backing's own address, never the application's device pointer.
#pragma once

#include <level_zero/ze_api.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "common/unique_fd.hpp"
#include "core/settings.hpp"

namespace xe::sim {

// The sub-group size of a kernel that requires none.
constexpr uint32_t kSubGroupSize = 16;

// One buffer object.
struct Piece {
  UniqueFd fd;
  size_t size = 0;
};

// Memory that a kernel may use.
struct Region {
  uint64_t address;  // As the application knows it.
  std::byte* bytes;
  size_t size;
  bool on_host;
  std::shared_ptr<std::byte> keep{};  // Owns the bytes when no allocation does.
};

struct Parameter {
  enum class Kind { value, pointer, local };

  Kind kind;
  size_t size;  // Each launch chooses the size of local memory.
};

struct Signature {
  std::string name;
  std::vector<Parameter> parameters;
  uint32_t sub_group_size = 0;  // Zero if the kernel cannot tell.
};

// A loaded SPIR-V module.
struct Program {
  virtual ~Program() = default;
  std::vector<Signature> kernels;
  bool is_lowered = false;  // Its launches then have one dimension and no offset.
};

struct Launch {
  using Sizes = std::array<uint32_t, 3>;

  std::shared_ptr<Program> program;
  size_t kernel = 0;
  // Pointers are the application's. An argument in local memory is as long as that memory.
  std::vector<std::vector<std::byte>> arguments;
  Sizes groups{1, 1, 1};
  Sizes group_size{1, 1, 1};
  Sizes offset{};  // Of the global ids.
  std::vector<Region> regions;
  // Finds the memory around an address that the kernel may use though no argument points into it.
  std::function<std::vector<Region>(uint64_t)> indirect_regions;
  bool checked = true;  // Whether every access must be checked against the regions, and counted.

  uint64_t items(size_t dimension) const {
    return uint64_t{groups[dimension]} * group_size[dimension];
  }
  bool is_linear() const { return items(1) == 1 && items(2) == 1 && offset == Sizes{}; }

  uint64_t pointer(size_t argument) const {
    uint64_t address = 0;
    std::memcpy(&address, arguments[argument].data(), sizeof address);
    return address;
  }

  std::vector<const void*> argument_addresses() const {
    std::vector<const void*> addresses;
    addresses.reserve(arguments.size());
    for (const auto& argument : arguments) addresses.push_back(argument.data());
    return addresses;
  }

  // For code that uses its pointers as they are.
  Launch with_backing_addresses() const {
    Launch copy = *this;
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (program->kernels[kernel].parameters[i].kind != Parameter::Kind::pointer) continue;
      for (const Region& region : regions) {
        if (pointer(i) - region.address >= region.size) continue;
        const std::byte* const bytes = region.bytes + (pointer(i) - region.address);
        std::memcpy(copy.arguments[i].data(), &bytes, sizeof bytes);
      }
    }
    return copy;
  }
};

// Starts work in order.
class Executor {
 public:
  virtual ~Executor() = default;
  virtual void copy(std::byte* to, const std::byte* from, size_t size) = 0;
  virtual void fill(std::byte* to, std::span<const std::byte> pattern, size_t size) = 0;
  virtual void launch(const Launch& launch) = 0;
  // Marks the end of what has been started so far.
  virtual void mark() = 0;
  // Whether the work has reached the oldest mark, which is then dropped.
  virtual bool pass_mark() = 0;
};

// Why a module did not build, or one of its kernels could not start.
struct BuildFailure {
  std::string log;
};

class Backing {
 public:
  virtual ~Backing() = default;

  // Whether a piece's descriptor can stand for a dma-buf itself: be measured and mapped.
  virtual bool pieces_are_files() const = 0;
  virtual size_t granularity() const = 0;
  virtual UniqueFd create(const std::string& label, size_t size) = 0;
  // The pieces, end to end.
  virtual std::shared_ptr<std::byte> map(std::span<const Piece> pieces) = 0;
  // Lets the device reach host memory, for as long as the result is kept.
  virtual std::shared_ptr<std::byte> pin(std::shared_ptr<std::byte> host, size_t size) = 0;

  virtual std::unique_ptr<Executor> open_executor() = 0;
  virtual std::shared_ptr<Program> load(const ze_module_desc_t& source) = 0;
};

Backing& host_backing();
Backing& cuda_backing();

inline Backing& backing() { return settings().cuda ? cuda_backing() : host_backing(); }

}  // namespace xe::sim
