#include "support.hpp"

#include <numeric>

namespace xe::gpu::test {

criterion_test_params each_variant() {
  static std::array<size_t, kVariants.size()> indices;
  std::iota(indices.begin(), indices.end(), 0);
  return cr_make_param_array(size_t, indices.data(), indices.size());
}

Status copy(const Span& to, const Span& from) {
  const auto work = start_copy(to, from);
  return work ? (*work)->wait() : fail(work);
}

void write(const Span& to, const Data& data) {
  must(copy(to, host_span(data.data(), data.size())));
}

Data read(const Span& from) {
  Data data(from.size);
  must(copy(host_span(data.data(), data.size()), from));
  return data;
}

Data read_dmabuf(const Span& from) {
  Data data(from.size);
  const ssize_t got = ::pread(must(from.allocation->dmabuf()), data.data(), data.size(),
                              from.address - from.allocation->base());
  data.resize(std::max<ssize_t>(got, 0));
  return data;
}

}  // namespace xe::gpu::test
