#include "xe-doctor/report.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdio>

#include "config.h"

#include "support/json.hpp"
#include "topo/sysfs.hpp"

namespace xe::doctor {
namespace {

using tools::Json;

constexpr int kNotDirect = 1;
constexpr int kBroken = 3;

const char* name_of(Verdict verdict) {
  return std::array{"ok", "skipped", "warning", "failure", "broken"}[static_cast<size_t>(verdict)];
}

const char* label_of(Verdict verdict) {
  return std::array{"ok", "skip", "WARN", "FAIL", "BROKEN"}[static_cast<size_t>(verdict)];
}

}  // namespace

void Report::say(const std::string& line) const {
  if (json_) return;
  std::puts(line.c_str());
  std::fflush(stdout);
}

void Report::begin(const std::string& section) {
  say(section_.empty() ? section : '\n' + section);
  section_ = section;
}

void Report::ok(const std::string& check, const std::string& detail) {
  add(Verdict::ok, check, {detail, ""});
}

void Report::skip(const std::string& check, const std::string& why) {
  add(Verdict::skipped, check, {why, ""});
}

void Report::add(Verdict verdict, const std::string& check, const topo::Problem& problem) {
  findings_.push_back({verdict, section_, check, problem});
  say(fmt::format("  {:<6} {}: {}", label_of(verdict), check, problem.cause));
  if (!problem.fix.empty()) say("         fix: " + problem.fix);
}

void Report::judge(const std::string& check, const topo::Check& problem, Verdict verdict,
                   const std::string& detail) {
  add(problem ? verdict : Verdict::ok, check, problem.value_or(topo::Problem{detail, ""}));
}

void Report::draw(const std::vector<std::string>& topology) {
  topology_ = topology;
  begin("Topology");
  for (const std::string& line : topology) say("  " + line);
}

void Report::note_simulated(const std::string& stand_in) {
  simulated_ = true;
  say("  The GPUs are SIMULATED (" + stand_in + "): nothing below describes this machine's own.");
}

void Report::note_software_nic(const std::string& port) {
  software_nic_ = true;
  say(fmt::format("  {} is a SOFTWARE NIC: nothing below describes RDMA hardware.", port));
}

size_t Report::count(Verdict verdict) const {
  return std::count_if(findings_.begin(), findings_.end(),
                       [&](const Finding& finding) { return finding.verdict == verdict; });
}

std::string Report::as_json(int status) const {
  Json checks = Json::array();
  for (const Finding& finding : findings_) {
    checks.append(Json::object({{"section", finding.section},
                                {"check", finding.check},
                                {"verdict", name_of(finding.verdict)},
                                {"detail", finding.text.cause},
                                {"fix", finding.text.fix.empty() ? Json() : finding.text.fix}}));
  }
  Json topology = Json::array();
  for (const std::string& line : topology_) topology.append(line);
  return Json::object({{"version", PACKAGE_VERSION},
                       {"host", topo::read_text("/proc/sys/kernel/hostname")},
                       {"simulated", simulated_},
                       {"software_nic", software_nic_},
                       {"status", status},
                       {"checks", checks},
                       {"topology", topology}})
      .dump(true);
}

int Report::finish() const {
  const size_t broken = count(Verdict::broken);
  const size_t failed = count(Verdict::failure) + broken;
  const int status = broken != 0 ? kBroken : failed != 0 ? kNotDirect : 0;
  if (json_) std::puts(as_json(status).c_str());
  say(fmt::format("\n{} passed, {} warned, {} failed, {} skipped. {}", count(Verdict::ok),
                  count(Verdict::warning), failed, count(Verdict::skipped),
                  status == kBroken      ? "Data does not arrive on every path."
                  : status == kNotDirect ? "Each failure above has its fix beneath it."
                                         : "Nothing that was checked stops the direct path."));
  return status;
}

}  // namespace xe::doctor
