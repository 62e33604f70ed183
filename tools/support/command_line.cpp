// Builds a CLI11 parser from a Command, and turns its errors into one-line messages.
#include "support/command_line.hpp"

#include <fmt/core.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "config.h"

namespace xe::tools {
namespace {

void declare(CLI::App& app, const Option& option) {
  if (option.placeholder.empty()) {
    app.add_flag_callback(
        option.name, [&option] { option.read(""); }, option.help);
    return;
  }
  const auto read = [&option](const CLI::results_t& values) {
    if (option.read(values.back())) return true;
    throw CLI::ValidationError(fmt::format("{} '{}' is refused: give {}",
                                           option.name.substr(0, option.name.find(',')),
                                           values.back(), option.accepted));
  };
  app.add_option(option.name, read, option.help)->type_name(option.placeholder)->take_last();
}

void declare(CLI::App& app, const Command& command) {
  app.allow_extras();  // interpret() rejects them, with a clearer message.
  for (const Option& option : command.options) declare(app, option);
  for (const Command& sub : command.subcommands) {
    declare(*app.add_subcommand(sub.name, sub.description), sub);
  }
  app.require_subcommand(0, 1);
  if (command.operands.empty()) return;
  app.prefix_command();
  app.footer(fmt::format("After the options: {}", command.operands));
}

Invocation interpret(const CLI::App& app, const Command& command) {
  Invocation given{.exit_status = {}, .subcommand = {}, .operands = app.remaining(true)};
  auto& words = given.operands;
  if (!words.empty() && words.front() == "--") {
    words.erase(words.begin());
  } else if (!words.empty() && words.front().starts_with('-')) {
    throw CLI::ValidationError(fmt::format("unknown option '{}'; see --help", words.front()));
  }
  if (command.operands.empty() && !words.empty()) {
    throw CLI::ValidationError(fmt::format("unexpected '{}'; see --help", words.front()));
  }
  if (command.subcommands.empty()) return given;
  if (app.get_subcommands().empty()) throw CLI::ValidationError("name a command; see --help");
  given.subcommand = app.get_subcommands().front()->get_name();
  return given;
}

}  // namespace

Invocation parse(const Command& command, int argc, char** argv, bool silent) {
  CLI::App app(command.description, command.name);
  app.set_version_flag("--version", command.name + " " PACKAGE_VERSION);
  declare(app, command);
  Invocation ended;
  try {
    app.parse(argc, argv);
    return interpret(app, command);
  } catch (const CLI::Success& request) {
    ended.exit_status = silent ? 0 : app.exit(request);
  } catch (const CLI::ParseError& error) {
    ended.exit_status = silent ? kUsageStatus : complain(command.name, error.what(), kUsageStatus);
  }
  return ended;
}

}  // namespace xe::tools
