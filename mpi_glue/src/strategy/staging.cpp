#include "strategy/staging.hpp"

#include <algorithm>

#include "common/bytes.hpp"
#include "data/scratch.hpp"
#include "runtime/provider.hpp"

namespace xe::glue {
namespace {

constexpr size_t kEagerLimit = 8 * kKiB;

class Mirror {
 public:
  // At least one part holds data.
  explicit Mirror(std::vector<Data> parts) : parts_(std::move(parts)) {
    uintptr_t low = UINTPTR_MAX;
    uintptr_t high = 0;
    for (const Data& part : parts_) {
      low = std::min(low, reinterpret_cast<uintptr_t>(part.begin()));
      high = std::max(high, reinterpret_cast<uintptr_t>(part.end()));
      bytes_ += part.bytes();
    }
    low -= low % kCacheLine;
    // The heap spends no memory on gaps that are never touched.
    const size_t span = high - low;
    memory_ = span / 2 <= bytes_ ? pinned_scratch(span) : scratch_on(nullptr, span);
    shift_ = reinterpret_cast<uintptr_t>(memory_.get()) - low;
  }

  size_t bytes() const { return bytes_; }
  const void* image_of(const void* address) const { return offset_by(address, shift_); }

  void fill(size_t part) const { copy(parts_[part], image_of(parts_[part])); }
  void write_back(size_t part) const { copy(image_of(parts_[part]), parts_[part]); }
  void fill() const {
    for (size_t i = 0; i < parts_.size(); ++i) fill(i);
  }
  void write_back() const {
    for (size_t i = 0; i < parts_.size(); ++i) write_back(i);
  }

 private:
  Data image_of(Data part) const {
    part.base = offset_by(part.base, shift_);
    return part;
  }

  std::vector<Data> parts_;
  size_t bytes_ = 0;
  Scratch memory_;
  int64_t shift_ = 0;
};

// Pieces that follow one another become one copy.
std::vector<Data> joined(const void* address, const Pieces& pieces) {
  std::vector<Data> parts;
  for (const Piece& piece : pieces) {
    Data part = piece.data(address);
    if (part.bytes() == 0) continue;
    Data* last = parts.empty() ? nullptr : &parts.back();
    if (last != nullptr && last->shape == part.shape &&
        offset_by(last->base, last->count * last->shape->extent) == part.base) {
      last->count += part.count;
    } else {
      parts.push_back(std::move(part));
    }
  }
  return parts;
}

void mirror_on_host(Call& call, Address address, const Pieces& pieces, Access access,
                    const char* reason) {
  const auto mirror = std::make_shared<const Mirror>(joined(address.get(), pieces));
  address.set(mirror->image_of(address.get()));
  call.before([=] {
    admit_staging(mirror->bytes(), reason);
    if (access != Access::write) mirror->fill();
  });
  if (access != Access::read) call.after([=](auto&) { mirror->write_back(); });
}

}  // namespace

void admit_staging(size_t bytes, const char* reason) {
  if (bytes > kEagerLimit) require(checked(ops().admit_staging(bytes, reason)));
}

void stage(Call& call, Address address, const Pieces& pieces, Access access, const char* reason) {
  if (on_device(address.get(), pieces)) mirror_on_host(call, address, pieces, access, reason);
}

void stage(Call& call, const Buffer& buffer, Access access, const char* reason) {
  if (!buffer.plausible()) return;
  stage(call, buffer.address, {{0, buffer.count[0], buffer.type}}, access, reason);
}

void stage_for_file(Call& call, const Buffer& buffer, Access access) {
  if (!buffer.plausible()) return;
  const Data data = buffer.data();
  // The kernel refuses a device address even for no bytes.
  static constinit std::byte nothing{};
  if (data.bytes() == 0) return buffer.address.set(&nothing);
  if (buffer.on_device() || classify(data.begin()).kind == FI_XE_VERBS_SHARED_USM) {
    mirror_on_host(call, buffer.address, {{0, data.count, buffer.type}}, access, "MPI-IO");
  }
}

void stage_packed(Call& call, const Buffer& buffer, Access access, const char* reason) {
  if (!buffer.plausible()) return;
  const bool device = buffer.on_device();
  if (!device && is_plain(buffer.type)) return;
  const Data data = buffer.data();
  if (!device && data.contiguous()) return buffer.become_bytes(call, data.begin(), data.bytes());
  const Scratch packed = device ? pinned_scratch(data.bytes()) : scratch_on(nullptr, data.bytes());
  buffer.become_bytes(call, packed.get(), data.bytes());
  call.before([=] {
    if (device) admit_staging(data.bytes(), reason);
    if (access == Access::read) pack(data, packed.get());
  });
  if (access == Access::write) call.after([=](auto&) { unpack(packed.get(), data.bytes(), data); });
}

void partitioned(Call& call, const Buffer& partition, int partitions, Access access) {
  if (partitions <= 0 || !partition.on_device()) return;
  std::vector<Data> parts(partitions, partition.data());
  for (int i = 0; i < partitions; ++i) {
    parts[i].base = offset_by(parts[i].base, i * parts[i].count * parts[i].shape->extent);
  }
  const auto mirror = std::make_shared<const Mirror>(std::move(parts));
  partition.address.set(mirror->image_of(partition.address.get()));

  // The application may change a partition once it has arrived, so each is copied once.
  const auto copied = std::make_shared<std::vector<std::unique_ptr<std::once_flag>>>(partitions);
  call.before([=] {
    admit_staging(mirror->bytes(), "partitioned communication");
    for (auto& flag : *copied) flag = std::make_unique<std::once_flag>();
  });
  const auto copy_once = [=](int index) {
    if (index < 0 || index >= partitions || !(*copied)[index]) return;  // MPI reports it.
    std::call_once(*(*copied)[index], [&] {
      access == Access::read ? mirror->fill(index) : mirror->write_back(index);
    });
  };
  call.operation().on_partition = copy_once;
  if (access == Access::read) return;
  call.after([=](auto&) {
    for (int i = 0; i < partitions; ++i) copy_once(i);
  });
}

void refuse_device(Call& /*call*/, const void* address, MPI_Count count, MPI_Datatype type) {
  if (on_device(address, count, type)) refuse(FI_EOPNOTSUPP, "device memory is not supported here");
}

}  // namespace xe::glue
