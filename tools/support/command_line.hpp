// Describes a tool's command line as data. Only command_line.cpp includes CLI11, which would add
// several seconds to the compilation of every file that saw it.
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

// Each of these makes an option that stores its value in `into`, which must outlive the parse. What
// `into` holds beforehand is the default.
Option flag(std::string name, bool& into, std::string help);
Option text(std::string name, std::string& into, std::string placeholder, std::string help);
Option choice(std::string name, std::string& into, std::vector<std::string> choices,
              std::string help);
// A number between `least` and `most`, written as 4096, 8K or 1MiB.
Option amount(std::string name, uint64_t& into, uint64_t least, uint64_t most, std::string help);
// A list of such numbers, separated by commas.
Option amounts(std::string name, std::vector<uint64_t>& into, uint64_t least, uint64_t most,
               std::string help);

struct Command {
  std::string name;
  std::string description;
  std::vector<Option> options{};
  std::vector<Command> subcommands{};  // If there are any, exactly one must be given.
  // The name of the operands in the help, or empty if the command takes none. The first word that
  // is not an option ends the options, and it and the rest are the operands.
  std::string operands{};
};

struct Invocation {
  std::optional<int> exit_status;  // Set once help, the version or a refusal has been printed.
  std::string subcommand;
  std::vector<std::string> operands;  // Exactly as given.
};

// Parses the command line, and reports a bad option in one line on standard error. With `silent` it
// prints nothing, so that only one rank of a job speaks.
Invocation parse(const Command& command, int argc, char** argv, bool silent = false);

// Prints "tool: cause" on standard error and returns `status`.
int complain(const std::string& tool, const std::string& cause, int status = 1);

}  // namespace xe::tools
