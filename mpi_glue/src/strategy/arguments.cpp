#include "strategy/arguments.hpp"

#include <algorithm>
#include <array>
#include <climits>
#include <cstring>

#include "common/bytes.hpp"
#include "runtime/provider.hpp"
#include "runtime/settings.hpp"

namespace xe::glue {
namespace {

template <class T>
T load(const void* from, size_t index = 0) {
  T value;
  std::memcpy(&value, static_cast<const T*>(from) + index, sizeof value);
  return value;
}

template <class T>
void store(void* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

bool is_handle(MPI_Datatype type) { return type != MPI_DATATYPE_NULL && type != MPI_Datatype{}; }

}  // namespace

const void* Numbers::elements() const { return load<const void*>(array_); }

MPI_Count Numbers::operator[](size_t index) const {
  if (!is_array() && single_ == nullptr) return constant_;
  const void* from = is_array() ? elements() : single_;
  if (!is_array()) index = 0;
  return wide_ ? load<int64_t>(from, index) : load<int>(from, index);
}

bool Numbers::can_hold(size_t value) const { return wide_ || value <= INT_MAX; }

void Numbers::set(MPI_Count value) const {
  wide_ ? store<int64_t>(single_, value) : store<int>(single_, value);
}

ByteCount::ByteCount(Operation& operation, size_t bytes) : count(bytes <= INT_MAX ? bytes : 1) {
  if (bytes <= INT_MAX) return;
  std::array<MPI_Datatype, 2> parts{MPI_DATATYPE_NULL, MPI_BYTE};
  const std::array<int, 2> lengths{int(bytes / kGiB), int(bytes % kGiB)};
  const std::array<MPI_Aint, 2> places{0, MPI_Aint(bytes - bytes % kGiB)};
  require(PMPI_Type_contiguous(kGiB, MPI_BYTE, parts.data()));
  require(PMPI_Type_create_struct(2, lengths.data(), places.data(), parts.data(), &type));
  PMPI_Type_free(parts.data());
  operation.kept.emplace_back(nullptr, [whole = type](void*) mutable { PMPI_Type_free(&whole); });
  require(PMPI_Type_commit(&type));
}

bool Buffer::plausible() const {
  if (count[0] < 0 || !is_handle(type)) return false;
  return count[0] == 0 || address.get() != nullptr || !is_plain(type);
}

bool Buffer::on_device() const {
  if (!plausible() || !glue::on_device(address.get(), count[0], type)) return false;
  require(direct_path());
  return true;
}

void Buffer::become_bytes(Call& call, const void* bytes, size_t size) const {
  address.set(bytes);
  if (count.can_hold(size)) {
    count.set(size);
    type = MPI_BYTE;
    return;
  }
  const ByteCount large(call.operation(), size);
  count.set(large.count);
  type = large.type;
}

Parts joined(const void* address, const Pieces& pieces) {
  Parts parts;
  MPI_Datatype last_type = MPI_DATATYPE_NULL;
  for (const Piece& piece : pieces) {
    if (piece.is_empty()) continue;
    if (piece.type == last_type) {
      Data& last = parts.back();
      if (offset_by(last.base(), last.count() * last.shape().extent) ==
          offset_by(address, piece.offset)) {
        last = last.elements(0, last.count() + piece.count);
        continue;
      }
    }
    if (Data part = piece.data(address); part.bytes() != 0) {
      parts.push_back(std::move(part));
      last_type = piece.type;
    }
  }
  return parts;
}

bool on_device(const void* address, const Pieces& pieces) {
  if (!gpus_present() || address == MPI_IN_PLACE) return false;
  const auto is_on_device = [](const Data& part) { return part.device() != nullptr; };
  const bool found = std::ranges::any_of(joined(address, pieces), is_on_device);
  if (found) require(direct_path());
  return found;
}

std::optional<Pieces> Blocks::pieces(size_t n) const {
  Pieces pieces;
  if (n == 0) return pieces;
  if (counts_.is_null_array() || places_.is_null_array()) return std::nullopt;
  if (types_ != nullptr ? *types_ == nullptr : !is_handle(*type_)) return std::nullopt;
  const int64_t unit = types_ == nullptr ? shape_of(*type_)->extent : 1;
  MPI_Count next = 0;
  for (size_t i = 0; i < n; ++i) {
    const Piece piece{MPI_Aint((has_places() ? places_[i] : next) * unit), counts_[i],
                      types_ != nullptr ? (*types_)[i] : *type_};
    if (piece.count < 0) return std::nullopt;
    if (piece.count > 0) {
      if (in_place() || !is_handle(piece.type)) return std::nullopt;
      if (address.get() == nullptr && piece.offset == 0 && is_plain(piece.type))
        return std::nullopt;
    }
    pieces.push_back(piece.is_empty() ? Piece{0, 0, MPI_BYTE} : piece);
    next += piece.count;
  }
  return pieces;
}

}  // namespace xe::glue
