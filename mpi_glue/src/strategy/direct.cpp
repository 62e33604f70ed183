#include "strategy/direct.hpp"

#include <optional>

#include "data/scratch.hpp"
#include "runtime/provider.hpp"
#include "runtime/settings.hpp"

namespace xe::glue {
namespace {

struct Packed {
  Data data;
  Scratch scratch;
};

// The usual case costs no driver query: the provider makes the only one.
bool passes_as_it_is(const Buffer& buffer) {
  return (is_plain(buffer.type) && direct_path()) || !buffer.on_device();
}

// Turns a buffer into plain bytes. Returns their place if that is not the buffer itself.
std::optional<Packed> make_contiguous(Call& call, const Buffer& buffer) {
  const Data data = buffer.data();
  if (data.is_contiguous()) {
    buffer.become_bytes(call, data.begin(), data.bytes());
    return std::nullopt;
  }
  const Scratch scratch = scratch_on(data.device(), data.bytes());
  buffer.become_bytes(call, scratch.address, data.bytes());
  return Packed{data, scratch};
}

}  // namespace

void send_directly(Call& call, const Buffer& buffer) {
  if (passes_as_it_is(buffer)) return;
  if (auto packed = make_contiguous(call, buffer)) {
    call.before([packed = *packed] { pack(packed.data, packed.scratch); });
  }
}

void receive_directly(Call& call, const Buffer& buffer) {
  if (!passes_as_it_is(buffer)) receive_as_bytes(call, buffer);
}

void receive_as_bytes(Call& call, const Buffer& buffer) {
  if (auto packed = make_contiguous(call, buffer)) {
    call.operation().receives = true;
    call.after([packed = *packed](const MPI_Status& status) {
      MPI_Count bytes = 0;
      require(PMPI_Get_elements_x(&status, MPI_BYTE, &bytes));
      unpack(packed.scratch.part({0, size_t(bytes)}), packed.data);
    });
  }
}

}  // namespace xe::glue
