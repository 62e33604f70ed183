#include "harness/report.hpp"

#include <fmt/core.h>

#include <cstdio>

namespace xe::bench {
namespace {

constexpr size_t kNarrowestColumn = 10;

void print_line(const Row& row, std::string Cell::*part) {
  for (const Cell& cell : row) {
    if (cell.text.empty()) continue;
    fmt::print("{:>{}}", cell.*part, std::max(cell.name.size(), kNarrowestColumn) + 2);
  }
  fmt::print("\n");
  std::fflush(stdout);
}

tools::Json object_of(const Row& row, tools::Json object = tools::Json::object()) {
  for (const Cell& cell : row) object.set(cell.name, cell.value);
  return object;
}

}  // namespace

Cell figure(const std::string& name, double value, int decimals) {
  return {name, value, fmt::format("{:.{}f}", value, decimals)};
}

Cell whole(const std::string& name, uint64_t value) { return {name, value, std::to_string(value)}; }

Cell word(const std::string& name, const std::string& value) { return {name, value, value}; }

void describe_memory(Row& facts, const Options& options, const Memory& memory) {
  facts.push_back(word("memory", options.memory));
  if (memory.gpu() == nullptr) return;
  facts.push_back(word("gpu", memory.device_name()));
  facts.push_back({"simulated", memory.simulated(), memory.simulated() ? "yes" : "no"});
}

Report::Report(const Options& options, int rank, const Row& facts)
    : table_(rank == 0 && !options.json),
      json_(rank == 0 && options.json),
      document_(object_of(facts, tools::Json::object({{"benchmark", options.benchmark}}))) {
  if (!table_) return;
  fmt::print("# {}", options.benchmark);
  for (const Cell& fact : facts) fmt::print("; {}: {}", fact.name, fact.text);
  fmt::print("\n");
}

void Report::add(const Row& row) {
  results_.append(object_of(row));
  if (!table_) return;
  if (!std::exchange(headed_, true)) print_line(row, &Cell::name);
  print_line(row, &Cell::text);
}

void Report::finish() {
  if (json_) fmt::print("{}\n", document_.set("results", results_).dump());
  std::fflush(stdout);
}

}  // namespace xe::bench
