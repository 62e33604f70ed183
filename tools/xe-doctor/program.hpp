// Runs other programs, with no shell.
#pragma once

#include <string>
#include <vector>

namespace xe::doctor {

struct Outcome {
  int status = 0;                  // As a shell reports it.
  std::vector<std::string> lines;  // Standard output and standard error together.

  bool timed_out() const;
  // The first line that holds `text`, or nothing.
  std::string line_with(const std::string& text) const;
};

constexpr int kPatienceSeconds = 90;

// `words` are as env(1) takes them: changes to the environment, then a command.
Outcome run_program(const std::vector<std::string>& words);

}  // namespace xe::doctor
