// Checks whether starting Level Zero lets other processes trace this one.
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "xe-doctor/checks.hpp"

namespace xe::doctor {

// The kernel does not report PR_SET_PTRACER, so a child tries. Yama gives a child no more right to
// its parent than any other process of the user has.
bool others_may_trace() {
  char byte = 0;
  const iovec part{&byte, 1};
  const pid_t parent = ::getpid();
  const pid_t child = ::fork();
  if (child == 0) ::_exit(::process_vm_readv(parent, &part, 1, &part, 1, 0) == 1 ? 0 : 1);
  int status = -1;
  return child > 0 && ::waitpid(child, &status, 0) == child && status == 0;
}

void check_ptrace(Report& report, bool traceable_at_start) {
  if (traceable_at_start || !others_may_trace()) return;
  report.add(Verdict::warning, "ptrace",
             {"Intel's driver lets every process of this user trace a program that starts Level "
              "Zero, which the provider does even for host buffers",
              "if that matters here, set the driver's debug keys NEOReadDebugKeys=1 "
              "ForceIpcSocketFallback=1, or raise kernel.yama.ptrace_scope to 2"});
}

}  // namespace xe::doctor
