// The harness of the scenario programs: assertions, the table of scenarios, and named arguments.
//
// A scenario is a test that needs a process, or an MPI job, to itself. A suite runs it as
// `PROGRAM SCENARIO [NAME=VALUE...]`, and it passes if the program exits with status 0.
//
//   SCENARIO(repeated, "sends") {
//     for (uint64_t i = 0; i < number_argument("sends"); ++i) EXPECT(send_one());
//   }
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <map>
#include <string>
#include <vector>

// Ends the program with a message unless the condition holds.
#define EXPECT(condition) ::test::expect_at(bool(condition), #condition, __FILE__, __LINE__)

// Defines a scenario and adds it to the table. The names of its arguments follow its own.
#define SCENARIO(name, ...)                                                         \
  void name##_scenario();                                                           \
  const ::test::Registration name##_entry(#name, {name##_scenario, {__VA_ARGS__}}); \
  void name##_scenario()

namespace test {

// Assertions.

// Called before a failed program exits. An MPI program sets it, to end the other ranks too.
inline void (*on_failure)() = nullptr;

// Prints the message and exits. It does not throw, because an assertion may be in a callback or a
// thread where the code under test would catch the exception.
[[noreturn]] inline void fail(const std::string& message) {
  std::fprintf(stderr, "failed: %s\n", message.c_str());
  std::fflush(nullptr);
  if (on_failure != nullptr) on_failure();
  std::_Exit(1);
}

// EXPECT, with a message of the caller's own.
inline void expect(bool holds, const std::string& message) {
  if (!holds) fail(message);
}

inline void expect_at(bool holds, const char* condition, const char* file, int line) {
  if (holds) return;
  std::string message = file;
  fail(message.append(":").append(std::to_string(line)).append(": ").append(condition));
}

// Runs the body, and takes an exception from it for a failure.
template <class Body>
void fail_on_exception(const Body& body) {
  try {
    body();
  } catch (const std::exception& error) {
    fail(error.what());
  }
}

// Named arguments.

// The command line's values by name. They are set before the scenario starts, and never change.
inline std::map<std::string, std::vector<std::string>> given_arguments;

// Reads NAME=VALUE words. A name that is not among `known` is a failure, so that a misspelt
// argument cannot quietly change what is tested.
inline void parse_arguments(const std::vector<std::string>& words,
                            const std::vector<std::string>& known) {
  std::string usage = "the arguments are:";
  for (const std::string& name : known) usage.append(" ").append(name).append("=VALUE");
  if (known.empty()) usage = "there are no arguments";
  for (const std::string& word : words) {
    const size_t equals = word.find('=');
    const std::string name = word.substr(0, equals);
    if (equals == std::string::npos || std::count(known.begin(), known.end(), name) == 0)
      fail(std::string("unknown argument '").append(word).append("'; ").append(usage));
    given_arguments[name].push_back(word.substr(equals + 1));
  }
}

// The values, in order, of an argument that may be given any number of times.
inline std::vector<std::string> list_argument(const std::string& name) {
  const auto found = given_arguments.find(name);
  return found == given_arguments.end() ? std::vector<std::string>{} : found->second;
}

// The value of an argument that must be given once.
inline std::string text_argument(const std::string& name) {
  const std::vector<std::string> values = list_argument(name);
  if (values.size() != 1) fail(name + "=VALUE must be given once");
  return values.front();
}

inline uint64_t number_argument(const std::string& name) {
  const std::string text = text_argument(name);
  const char* end = text.data() + text.size();
  uint64_t number = 0;
  const auto result = std::from_chars(text.data(), end, number);
  expect(result.ec == std::errc{} && result.ptr == end, name + " must be a whole number");
  return number;
}

// Whether an argument that must be one of two words is the first.
inline bool argument_is(const std::string& name, const std::string& first,
                        const std::string& second) {
  const std::string value = text_argument(name);
  expect(value == first || value == second, name + " must be " + first + " or " + second);
  return value == first;
}

// An argument that is `yes` or `no`, and `no` if it is left out.
inline bool flag_argument(const std::string& name) {
  return given_arguments.contains(name) && argument_is(name, "yes", "no");
}

// The table of scenarios.

struct Scenario {
  void (*run)();
  std::vector<std::string> argument_names;
};

// It is a function so that the table exists before the first file's Registration needs it.
inline std::map<std::string, Scenario>& scenario_table() {
  static std::map<std::string, Scenario> table;
  return table;
}

struct Registration {
  Registration(const char* name, const Scenario& scenario) {
    if (!scenario_table().emplace(name, scenario).second)
      fail(std::string("two scenarios are named ") + name);
  }
};

// Finds the scenario that the command line names, and reads its arguments.
inline const Scenario& choose_scenario(int argc, char** argv) {
  const auto found = scenario_table().find(argc > 1 ? argv[1] : "");
  if (found == scenario_table().end()) {
    std::string usage = "usage: PROGRAM SCENARIO [NAME=VALUE...]; the scenarios are:";
    for (const auto& entry : scenario_table()) usage.append(" ").append(entry.first);
    fail(usage);
  }
  parse_arguments({argv + 2, argv + argc}, found->second.argument_names);
  return found->second;
}

}  // namespace test
