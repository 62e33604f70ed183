// usage: precompile host|cuda MODULE.spv...
// Fills the kernel cache for a machine that lacks the compilers, or is too slow to run them.
#include <cstdio>

#include "kernels/compiler.hpp"

int main(int count, char** words) {
  using namespace xe::sim;
  const std::string_view backing = count > 2 ? words[1] : "";
  if (backing != "host" && backing != "cuda") {
    std::fputs("usage: precompile host|cuda MODULE.spv...\n", stderr);
    return 2;
  }
  try {
    for (const char* path : std::span(words + 2, count - 2)) {
      const std::string spirv = read_file(path);
      const Target target = backing == "cuda" ? Target::ptx : Target::host_checked;
      std::puts(compile(translate(std::as_bytes(std::span(spirv))), target).c_str());
    }
  } catch (const BuildFailure& failure) {
    std::fprintf(stderr, "precompile: %s\n", failure.log.c_str());
    return 1;
  }
}
