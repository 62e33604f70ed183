// What really holds device memory and does the work: host memory and the CPU, or a CUDA device.
// The addresses here are the backing's own, never the application's device pointers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "common/unique_fd.hpp"
#include "core/settings.hpp"

namespace xe::sim {

// One buffer object.
struct Piece {
  UniqueFd fd;
  size_t size = 0;
};

// Memory that a kernel was given.
struct Region {
  std::byte* begin;
  size_t size;
  bool on_host;
};

struct Parameter {
  bool is_pointer;
  size_t size;
};

struct Signature {
  std::string name;
  std::vector<Parameter> parameters;
};

// A loaded SPIR-V module.
struct Program {
  virtual ~Program() = default;
  std::vector<Signature> kernels;
};

struct Launch {
  std::shared_ptr<Program> program;
  size_t kernel = 0;
  std::vector<std::vector<std::byte>> arguments;
  uint32_t groups = 0;
  uint32_t group_size = 0;
  std::vector<Region> regions;
  bool checked = true;  // Whether every access must be checked against the regions, and counted.

  std::vector<const void*> argument_addresses() const {
    std::vector<const void*> addresses;
    addresses.reserve(arguments.size());
    for (const auto& argument : arguments) addresses.push_back(argument.data());
    return addresses;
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

// Why a module did not build.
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
  virtual std::shared_ptr<Program> load(std::span<const std::byte> spirv) = 0;
};

Backing& host_backing();
Backing& cuda_backing();

inline Backing& backing() { return settings().cuda ? cuda_backing() : host_backing(); }

}  // namespace xe::sim
