// Tests of the process-liveness probe, with and without a start time.
#include "common/process_identity.hpp"

#include <criterion/criterion.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>

#include "common/unique_fd.hpp"

using namespace xe;

Test(process_identity, tells_a_running_process_from_an_earlier_one_with_its_pid) {
  ProcessIdentity self = ProcessIdentity::own();
  cr_expect(!self.has_ended() && !ProcessIdentity::from_pid(self.pid).has_ended());
  --self.start_time;
  cr_expect(self.has_ended());
}

Test(process_identity, sees_a_zombie_only_with_a_start_time) {
  std::array<int, 2> ends{};
  cr_assert_eq(::pipe(ends.data()), 0);
  const UniqueFd reader(ends[0]);
  const UniqueFd writer(ends[1]);
  const pid_t pid = ::fork();
  cr_assert_geq(pid, 0);
  ProcessIdentity child = ProcessIdentity::own();
  if (pid == 0) ::_exit(::write(writer.get(), &child, sizeof child) < 0);
  cr_assert_eq(::read(reader.get(), &child, sizeof child), static_cast<ssize_t>(sizeof child));

  siginfo_t status{};
  cr_assert_eq(::waitid(P_PID, pid, &status, WEXITED | WNOWAIT), 0);
  cr_expect(child.has_ended() && !ProcessIdentity::from_pid(pid).has_ended());
  cr_assert_eq(::waitid(P_PID, pid, &status, WEXITED), 0);
  cr_expect(child.has_ended() && ProcessIdentity::from_pid(pid).has_ended());
}
