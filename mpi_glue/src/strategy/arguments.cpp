#include "strategy/arguments.hpp"

#include <algorithm>
#include <array>
#include <climits>
#include <cstring>
#include <numeric>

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

template <class T>
const T* kept_array(Call& call, std::vector<T> values) {
  auto array = std::make_shared<const std::vector<T>>(std::move(values));
  call.keep(array);
  return array->data();
}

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

void Numbers::set(Call& call, const std::vector<MPI_Count>& values) const {
  if (!is_array()) {
    set(values.front());
  } else if (wide_) {
    store<const void*>(array_, kept_array(call, values));
  } else {
    store<const void*>(array_, kept_array(call, std::vector<int>(values.begin(), values.end())));
  }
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
  if (count[0] < 0 || type == MPI_DATATYPE_NULL || type == MPI_Datatype{}) return false;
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

bool on_device(const void* address, const Pieces& pieces) {
  const auto filled = [](const Piece& piece) { return piece.count > 0; };
  const auto is_on_device = [&](const Piece& piece) {
    return on_device(offset_by(address, piece.offset), piece.count, piece.type);
  };
  const auto first = std::find_if(pieces.begin(), pieces.end(), filled);
  if (first == pieces.end()) return false;
  const Piece& last = *std::find_if(pieces.rbegin(), pieces.rend(), filled);
  // A buffer is one allocation, unless its pieces are given by their addresses.
  const bool found = address == MPI_BOTTOM
                         ? std::any_of(first, pieces.end(), is_on_device)
                         : is_on_device(*first) || (&last != &*first && is_on_device(last));
  if (found) require(direct_path());
  return found;
}

Pieces Blocks::pieces(size_t n) const {
  Pieces pieces(n, {0, 0, MPI_BYTE});
  if (in_place() || counts_.is_null_array() || places_.is_null_array()) return pieces;
  if (types_ != nullptr ? *types_ == nullptr : *type_ == MPI_DATATYPE_NULL) return pieces;
  MPI_Count unit = 1;
  MPI_Count bound = 0;
  if (types_ == nullptr) require(PMPI_Type_get_extent_x(*type_, &bound, &unit));
  MPI_Count next = 0;
  for (size_t i = 0; i < n; ++i) {
    const Piece piece{MPI_Aint((has_places() ? places_[i] : next) * unit), counts_[i],
                      types_ != nullptr ? (*types_)[i] : *type_};
    if (piece.count > 0 && piece.type != MPI_DATATYPE_NULL) pieces[i] = piece;
    next += piece.count;
  }
  return pieces;
}

void Blocks::become_bytes(Call& call, const void* bytes,
                          const std::vector<MPI_Count>& sizes) const {
  address.set(bytes);
  counts_.set(call, sizes);
  if (has_places()) {
    std::vector<MPI_Count> places(sizes.size());
    std::exclusive_scan(sizes.begin(), sizes.end(), places.begin(), MPI_Count{0});
    places_.set(call, places);
  }
  if (types_ != nullptr) {
    *types_ = kept_array(call, std::vector<MPI_Datatype>(sizes.size(), MPI_BYTE));
  } else {
    *type_ = MPI_BYTE;
  }
}

}  // namespace xe::glue
