// Describes a tool's command line as data. Only command_line.cpp sees CLI11, which is slow to
// compile.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace xe::tools {

constexpr int kUsageStatus = 2;

struct Option {
  std::string name;         // "--json", or with another spelling "--counts,--count".
  std::string placeholder;  // The value's name in the help; empty for a switch.
  std::string help;
  std::string accepted;  // Completes "give ..." when `read` refuses a value.
  std::function<bool(const std::string& text)> read;
};

// The variable must outlive the parse. Its value on entry is the default.
Option flag(std::string name, bool& into, std::string help);
Option text(std::string name, std::string& into, std::string placeholder, std::string help);
Option choice(std::string name, std::string& into, std::vector<std::string> choices,
              std::string help);
// Reads 4096, 8K or 1MiB.
Option amount(std::string name, uint64_t& into, uint64_t least, uint64_t most, std::string help);
// The same, separated by commas.
Option amounts(std::string name, std::vector<uint64_t>& into, uint64_t least, uint64_t most,
               std::string help);

struct Command {
  std::string name;
  std::string description;
  std::vector<Option> options{};
  std::vector<Command> subcommands{};  // If there are any, exactly one must be given.
  // If not empty, the first word that is no option ends the options; this names the rest.
  std::string operands{};
};

struct Invocation {
  std::optional<int> exit_status;  // Set once help, the version or a refusal has been printed.
  std::string subcommand;
  std::vector<std::string> operands;  // Exactly as given.
};

// A bad option gets one line on standard error. With `silent`, as in all ranks of a job but one,
// nothing is printed.
Invocation parse(const Command& command, int argc, char** argv, bool silent = false);

// Prints "tool: cause" on standard error and returns `status`.
int complain(const std::string& tool, const std::string& cause, int status = 1);

}  // namespace xe::tools
