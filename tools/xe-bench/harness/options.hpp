// What the command line asked for. main.cpp says which command takes which.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "common/bytes.hpp"

namespace xe::bench {

struct Options {
  std::string benchmark;
  bool json = false;
  std::vector<uint64_t> cpus;

  std::string api = "fabric";
  std::string provider;
  std::string plugin;
  std::string memory;  // Empty until the benchmark's default is known.
  std::vector<uint64_t> devices;

  std::vector<uint64_t> sizes;
  uint64_t max_size = 64 * kMiB;
  uint64_t window = 64;
  bool distinct = false;
  uint64_t run = 0;         // Of a strided target; zero makes it contiguous.
  uint64_t iterations = 0;  // Of each sample; zero fits them to `time`.
  uint64_t samples = 5;
  std::chrono::milliseconds time{200};

  std::vector<uint64_t> counts{8 * kKiB, 8 * kMiB};
  std::string datatype = "float32";
  std::string form = "blocking";
  std::string algorithm;
  bool host_route = false;
  bool baseline = false;
  bool verify = false;

  std::string operation = "message";
  std::string profile;
  bool under_callgrind = false;
  std::vector<std::string> command_line;

  uint64_t unconnected = 100000;
  uint64_t connected = 1000;
  uint64_t traffic = 256 * kKiB;

  uint64_t sources = 100;
  std::vector<uint64_t> depths{100, 10000};
};

}  // namespace xe::bench
