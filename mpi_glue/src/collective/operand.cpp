#include "collective/operand.hpp"

namespace xe::glue::collective {

Operand::Operand(const void* address, MPI_Count count, MPI_Datatype type)
    : address_(address), count_(count), type_(type) {
  if (count <= 0 || type == MPI_DATATYPE_NULL || address == MPI_IN_PLACE) return;
  MPI_Count element = 0;
  if (PMPI_Type_size_x(type, &element) != MPI_SUCCESS) return;
  plain_ = is_plain(type);
  if (!plain_ || address != nullptr) size_ = count * element;
}

Buffer Operand::reserve(Batch& batch) {
  if (plain_) return buffer_at(address_);
  auto data = attempt([&] { return Data(address_, count_, type_); });
  if (!batch.check(data)) return {};
  if (data->contiguous()) return buffer_at(data->begin());
  return packed_.get(batch, gapped_.emplace(std::move(*data)).device(), size_);
}

Buffer Operand::read(Batch& batch) {
  const Buffer bytes = reserve(batch);
  if (gapped_ && !batch.error()) batch.check(attempt([&] { pack(*gapped_, bytes.data); }));
  return bytes;
}

void Operand::write_back(Batch& batch) {
  if (gapped_ && !batch.error())
    batch.check(attempt([&] { unpack(packed_.buffer().data, size_, *gapped_); }));
}

}  // namespace xe::glue::collective
