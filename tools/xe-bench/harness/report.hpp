// Prints results as a table, row by row, or as one JSON object at the end.
#pragma once

#include <string>
#include <vector>

#include "harness/memory.hpp"
#include "harness/options.hpp"
#include "support/json.hpp"

namespace xe::bench {

struct Cell {
  std::string name;
  tools::Json value;
  std::string text;  // Empty keeps the cell out of the table.
};

using Row = std::vector<Cell>;

Cell figure(const std::string& name, double value, int decimals);
Cell whole(const std::string& name, uint64_t value);
Cell word(const std::string& name, const std::string& value);

// Adds to `facts` the kind of memory, the GPU's name, and whether that GPU is simulated.
void describe_memory(Row& facts, const Options& options, const Memory& memory);

class Report {
 public:
  // Only rank 0 prints.
  Report(const Options& options, int rank, const Row& facts);

  void add(const Row& row);
  void finish();

 private:
  bool table_;
  bool json_;
  bool headed_ = false;
  tools::Json document_;
  tools::Json results_ = tools::Json::array();
};

}  // namespace xe::bench
