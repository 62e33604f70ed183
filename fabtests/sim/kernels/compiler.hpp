// Translates and compiles SPIR-V with llvm-spirv and clang. Every result is kept on disk under the
// hash of its input, so the tools run once for all ranks and all runs. Throws BuildFailure.
#pragma once

#include "kernels/lower.hpp"

namespace xe::sim {

// The module as LLVM assembly.
std::string translate(std::span<const std::byte> spirv);

// The path of a shared library, or of PTX.
std::string compile(std::string_view assembly, Target target);

// What `make` returns. It runs only if the cache has no result for this input.
std::string cached(std::string_view input, const char* suffix,
                   const std::function<std::string()>& make);

std::string cache_directory();
std::string read_file(const std::string& path);

}  // namespace xe::sim
