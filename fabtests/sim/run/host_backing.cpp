// Device memory in memory files, with the CPU as the copy engine.
#include <algorithm>
#include <cstring>

#include "core/state.hpp"
#include "kernels/host_program.hpp"
#include "memory/files.hpp"
#include "run/host_launch.hpp"

namespace xe::sim {
namespace {

class HostExecutor : public Executor {
 public:
  void copy(std::byte* to, const std::byte* from, size_t size) override {
    std::memmove(to, from, size);
  }
  void fill(std::byte* to, std::span<const std::byte> pattern, size_t size) override {
    size_t done = std::min(pattern.size(), size);
    std::memcpy(to, pattern.data(), done);
    for (; done < size; done *= 2) std::memcpy(to + done, to, std::min(done, size - done));
  }
  void launch(const Launch& launch) override { run_on_host(launch); }
  void mark() override {}
  bool pass_mark() override { return true; }
};

class HostBacking : public Backing {
 public:
  bool pieces_are_files() const override { return true; }
  size_t granularity() const override { return kPage; }
  UniqueFd create(const std::string& label, size_t size) override {
    return create_file(label, size);
  }
  std::shared_ptr<std::byte> map(std::span<const Piece> pieces) override {
    return map_files(pieces);
  }
  std::shared_ptr<std::byte> pin(std::shared_ptr<std::byte> host, size_t) override { return host; }
  std::unique_ptr<Executor> open_executor() override { return std::make_unique<HostExecutor>(); }
  std::shared_ptr<Program> load(const ze_module_desc_t& source) override {
    return load_for_host(
        source, [](std::string_view) { return kSubGroupSize; },
        settings().completion == Completion::eager);
  }
};

}  // namespace

Backing& host_backing() { return the<HostBacking>(); }

}  // namespace xe::sim
