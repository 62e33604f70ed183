// Whether another process on this node still runs. A closed socket cannot always tell, because a
// forked child keeps its parent's sockets open. Unlike a pidfd, this holds no descriptor, and
// containers allow it.
#pragma once

#include <cstdint>

namespace xe {

// Names a process. It is trivially copyable, so it can be published in shared memory.
struct ProcessIdentity {
  // The calling process, with its start time.
  static ProcessIdentity own();

  // A process of which only the pid is known, such as the peer of a Unix socket.
  static ProcessIdentity from_pid(int64_t pid) { return {pid, 0}; }

  // Returns true only if the process has certainly ended. With a start time this reads /proc, and
  // also recognises a zombie and a reused pid. Without one it costs a single kill(pid, 0), and
  // counts a process as running until its parent has reaped it.
  bool has_ended() const;

  int64_t pid;
  uint64_t start_time;  // In clock ticks since boot, or zero if unknown.
};

}  // namespace xe
