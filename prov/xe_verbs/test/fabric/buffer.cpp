// Implements Buffer. It is kept apart from node.cpp, which must link without Level Zero.
#include "node.hpp"

namespace xe::test {

Buffer::Buffer(const ze_app::Gpu* gpu, Kind kind, size_t size) : gpu_(gpu), size_(size) {
  constexpr ze_app::Kind kUsm[] = {ze_app::Kind::host, ze_app::Kind::shared, ze_app::Kind::device,
                                   ze_app::Kind::exportable};
  if (kind == host) {
    host_.resize(size);
  } else {
    usm_ = gpu->alloc(std::max<size_t>(size, 1), kUsm[kind - 1]);
  }
}

void Buffer::write(const Data& data) {
  if (usm_) return gpu_->upload(get(), data);
  std::copy(data.begin(), data.end(), host_.begin());
}

Data Buffer::read(size_t size) {
  size = std::min(size, size_);
  return usm_ ? gpu_->download(get(), size) : Data(host_.data(), host_.data() + size);
}

}  // namespace xe::test
