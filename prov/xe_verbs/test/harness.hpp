// What all of the provider's Criterion tests share: the machine to run on, and other processes.
#pragma once

#include <criterion/criterion.h>

#include <functional>
#include <stdexcept>
#include <string>

#include "common/unique_fd.hpp"

namespace xe::test {

// "NAME=value NAME=value".
void set_variables(const std::string& variables);

// Chooses the simulated driver, and sets `variables`. Under xe-run --sim=intel-*, it keeps Intel's
// driver, and skips the test if `variables` asks for what only the simulator has.
void use_machine(const std::string& variables = "");

bool on_intel_driver();
// Skips the test on Intel's driver. Not for a Child, which cannot skip.
void needs_simulator(const std::string& what);
// Skips the test on Intel's driver 22.43, under which the application's memory is never exported.
void needs_exports();
// Intel's driver makes small copies with the CPU, where they are counted in whole pages and cannot
// hang. This stops it.
void keep_copies_on_the_gpu();

// Whether scripts/test was given --full.
bool is_full_run();

void expect_phrase(const std::string& text, const char* phrase);

size_t open_descriptors();
void limit_descriptors(size_t most);

// Polls for up to a minute.
bool eventually(const std::function<bool()>& holds);

// One end of a pair of connected sockets.
class Pipe {
 public:
  explicit Pipe(int socket = -1) : socket_(socket) {}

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
  explicit Child(const std::function<void(Pipe&)>& body);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  // Whether it returned without an exception, and then exited in good order.
  bool succeeded();
  void stop() const;
  void resume() const;
  void kill();

  Pipe pipe;

 private:
  pid_t process_ = 0;
};

}  // namespace xe::test
