#include "window/window.hpp"

#include "runtime/lifetime.hpp"
#include "runtime/nodes.hpp"
#include "window/server.hpp"

namespace xe::glue {

Window::Window(Team& team, MPI_Comm comm, int flavor, void* base, MPI_Aint size, MPI_Aint unit,
               Storage storage)
    : roster_(team.roster()),
      id_(team.next_collective()),
      generation_(generation()),
      flavor_(flavor),
      base_(static_cast<std::byte*>(base)),
      size_(size),
      unit_(static_cast<int>(unit)),
      is_on_host_(!is_dynamic() && !on_device(base, size, MPI_BYTE)),
      storage_(std::move(storage)),
      next_task_(mix(id_ + roster_->topology.rank)) {
  UpdateMutex* shared = storage_.part(roster_->topology.rank).mutex;
  exposure_ = std::make_shared<Exposure>(roster_, base_, shared != nullptr ? *shared : own_mutex_);
  if (size != 0) exposure_->attach(base, size);
  // No rank leaves the exchange before every server knows the window.
  Part own{size, unit, 0, !is_on_host_ && size != 0};
  {
    const LockedEngine engine;
    serve_window(id_, exposure_);
    if (size != 0)
      require(checked(glue_ops().open_region(engine_endpoint(), base, size, &own.key, &region_)));
  }
  parts_ = gather_all(own, comm);
}

// A window that the program never freed may outlast the engine.
Window::~Window() {
  if (generation_ != generation()) return;
  close_region();
  const LockedEngine engine;
  stop_serving(id_);
}

void Window::close_region() {
  const LockedEngine engine;
  if (region_ != nullptr) glue_ops().close_region(std::exchange(region_, nullptr));
}

Storage::Mapped Window::mapped(int rank) {
  const Storage::Mapped stored = storage_.part(rank);
  if (stored.mutex != nullptr) return stored;
  if (rank != roster_->topology.rank || !is_on_host_) return {};
  return {base_, &own_mutex_};
}

std::optional<void*> Window::shared_address(int rank) const {
  if (rank == roster_->topology.rank) return base_;
  const Storage::Mapped stored = storage_.part(rank);
  if (stored.address == nullptr && flavor_ != MPI_WIN_FLAVOR_SHARED) return std::nullopt;
  return stored.address;
}

int Window::first_shared_rank() const {
  for (int rank = 0; has_rank(rank); ++rank) {
    if (parts_[rank].size != 0 && shared_address(rank)) return rank;
  }
  return 0;
}

std::optional<void*> Window::attribute(int key) {
  if (key == MPI_WIN_BASE) return base_;
  if (key == MPI_WIN_SIZE) return &size_;
  if (key == MPI_WIN_DISP_UNIT) return &unit_;
  if (key == MPI_WIN_CREATE_FLAVOR) return &flavor_;
  if (key == MPI_WIN_MODEL) return &model_;
  return std::nullopt;
}

void Window::attach(const void* address, size_t size) {
  const LockedEngine engine;
  exposure_->attach(address, size);
}

void Window::detach(const void* address) {
  const LockedEngine engine;
  exposure_->detach(address);
}

}  // namespace xe::glue
