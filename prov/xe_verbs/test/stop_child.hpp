// Stops a child process, for the tests of peers that make no progress.
#pragma once

#include <sys/wait.h>

#include <chrono>
#include <csignal>
#include <thread>

namespace xe::test {

// Returns once all of its threads have stopped, or it has ended. A thread in munmap cannot stop
// before the memory monitor has read its event. If the monitor stopped first, this tries again.
inline void stop_child(pid_t child) {
  for (;;) {
    ::kill(child, SIGSTOP);
    for (int looks = 0; looks < 500; ++looks) {
      if (::waitpid(child, nullptr, WUNTRACED | WNOHANG) != 0) return;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    ::kill(child, SIGCONT);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

}  // namespace xe::test
