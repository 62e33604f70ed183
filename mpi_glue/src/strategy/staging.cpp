#include "strategy/staging.hpp"

#include <algorithm>

#include "common/bytes.hpp"
#include "data/accounting.hpp"
#include "data/scratch.hpp"
#include "runtime/provider.hpp"

namespace xe::glue {
namespace {

class Mirror {
 public:
  // At least one part holds data.
  explicit Mirror(Parts parts) : parts_(std::move(parts)) {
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
    shift_ = reinterpret_cast<uintptr_t>(memory_.address) - low;
  }

  size_t bytes() const { return bytes_; }
  const void* image_of(const void* address) const { return offset_by(address, shift_); }

  void fill() const {
    for (const Data& part : parts_) copy(part, part.moved_by(shift_));
  }
  void write_back() const {
    for (const Data& part : parts_) copy(part.moved_by(shift_), part);
  }

 private:
  Parts parts_;
  size_t bytes_ = 0;
  Scratch memory_;
  int64_t shift_ = 0;
};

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
  count_through_host(bytes, reason_unless_small(bytes, reason));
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
    mirror_on_host(call, buffer.address, {{0, data.count(), buffer.type}}, access, kFileAccess);
  }
}

void refuse_device(const void* address, MPI_Count count, MPI_Datatype type) {
  if (on_device(address, count, type)) refuse(FI_EOPNOTSUPP, "device memory is not supported here");
}

}  // namespace xe::glue
