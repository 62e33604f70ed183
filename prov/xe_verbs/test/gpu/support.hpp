// What the tests of gpu/ share. Each test is a process of its own, and so chooses its own machine.
#pragma once

#include <criterion/criterion.h>
#include <criterion/parameterized.h>

#include <array>
#include <functional>
#include <string>
#include <vector>

#include "base/bytes.hpp"
#include "base/counters.hpp"
#include "base/unique_fd.hpp"
#include "gpu/backing.hpp"
#include "gpu/buffer.hpp"
#include "gpu/copy.hpp"
#include "gpu/device.hpp"
#include "gpu/locate.hpp"
#include "gpu/share.hpp"
#include "ze_app.hpp"

namespace xe::gpu::test {

using Data = std::vector<uint8_t>;
using ze_app::counts;
using ze_app::pattern;
using ze_app::sim;

// Chooses the simulated driver, and sets `variables`: "NAME=value NAME=value".
void use_machine(const std::string& variables = "");

// The ways in which Intel's drivers differ.
struct Variant {
  const char* variables;
  bool default_exports;     // Whether a default allocation can be sent as it is.
  bool exportable_exports;  // The same, for one that the application asked to be exportable.
};

constexpr std::array<Variant, 10> kVariants{{
    {"XE_SIM_PROFILE=max", true, true},
    {"XE_SIM_PROFILE=max XE_SIM_EXPORT_FD=caller XE_SIM_RELEASE=23.05", true, true},
    {"XE_SIM_PROFILE=max XE_SIM_RELEASE=26.31", true, true},
    {"XE_SIM_PROFILE=max XE_SIM_POOLING=1 XE_SIM_RECYCLING=1", true, true},
    {"XE_SIM_PROFILE=battlemage", false, true},
    {"XE_SIM_PROFILE=battlemage XE_SIM_RELEASE=26.09", false, true},
    {"XE_SIM_PROFILE=battlemage XE_SIM_RELEASE=25.40", false, false},
    {"XE_SIM_PROFILE=battlemage XE_SIM_DECOMPRESSION=1", true, true},
    {"XE_SIM_PROFILE=battlemage XE_SIM_COMPRESSION=0", true, true},
    {"XE_SIM_PROFILE=battlemage XE_SIM_RELEASE=25.40 NEOReadDebugKeys=1 "
     "RenderCompressedBuffersEnabled=0",
     true, true},
}};

// The indices of kVariants, for a ParameterizedTest.
criterion_test_params each_variant();

// The value, or an exception with the cause. Unlike an assertion it works in a child too.
template <class T>
T must(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().cause);
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

template <class T>
std::string cause_of(const Result<T>& result) {
  return result ? "success" : result.error().cause;
}

void expect_phrase(const std::string& text, const char* phrase);

// Through the provider's copy engines.
Status copy(const Span& to, const Span& from);
void write(const Span& to, const Data& data);
Data read(const Span& from);

// As a NIC would see the span.
Data read_dmabuf(const Span& from);

size_t open_descriptors();
void limit_descriptors(size_t most);

// Polls for up to a minute.
bool eventually(const std::function<bool()>& holds);

// One end of a pair of connected sockets.
class Line {
 public:
  explicit Line(int socket = -1) : socket_(socket) {}

  template <class T>
  void send(const T& value) {
    send_bytes(&value, sizeof value);
  }
  template <class T>
  T receive() {
    T value{};
    if (!receive_bytes(&value, sizeof value)) throw std::runtime_error("the other process ended");
    return value;
  }
  void await_close() {
    char ignored = 0;
    receive_bytes(&ignored, 1);
  }

 private:
  void send_bytes(const void* bytes, size_t size);
  bool receive_bytes(void* bytes, size_t size);

  UniqueFd socket_;
};

// Another process. Make it before this one first uses Level Zero or the provider.
class Child {
 public:
  explicit Child(const std::function<void(Line&)>& body);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  // Whether it returned without an exception, and then exited in good order.
  bool succeeded();
  void stop() const;
  void resume() const;
  void kill();

  Line line;

 private:
  pid_t process_ = 0;
};

}  // namespace xe::gpu::test
