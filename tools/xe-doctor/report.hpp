// Collects xe-doctor's findings, and prints them as they come, or as one JSON object at the end.
#pragma once

#include <string>
#include <vector>

#include "topo/problem.hpp"

namespace xe::doctor {

// A warning costs speed or convenience. `failure` means that some path is not direct, and `broken`
// that data did not arrive intact.
enum class Verdict { ok, skipped, warning, failure, broken };

class Report {
 public:
  explicit Report(bool json) : json_(json) {}

  void begin(const std::string& section);

  void ok(const std::string& check, const std::string& detail);
  void skip(const std::string& check, const std::string& why);
  void add(Verdict verdict, const std::string& check, const topo::Problem& problem);
  // Reports the problem with the given verdict or, if there is no problem, reports `detail` as ok.
  void judge(const std::string& check, const topo::Check& problem, Verdict verdict,
             const std::string& detail);

  void draw(const std::vector<std::string>& topology);
  void note_software_nic(const std::string& port);
  void note_simulated(const std::string& stand_in);

  // Returns the exit status.
  int finish() const;

 private:
  struct Finding {
    Verdict verdict;
    std::string section;
    std::string check;
    topo::Problem text;
  };

  void say(const std::string& line) const;
  size_t count(Verdict verdict) const;
  std::string as_json(int status) const;

  bool json_;
  bool simulated_ = false;
  bool software_nic_ = false;
  std::string section_;
  std::vector<Finding> findings_;
  std::vector<std::string> topology_;
};

}  // namespace xe::doctor
