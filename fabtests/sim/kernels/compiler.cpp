#include "kernels/compiler.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <cstring>
#include <functional>

#include "core/settings.hpp"

namespace xe::sim {
namespace {

using Text = std::string_view;
using Words = std::vector<std::string>;

[[noreturn]] void fail_on(const std::string& what, int error = errno) {
  throw BuildFailure{what + ": " + std::strerror(error)};
}

std::string path_for(Text content) {
  return fmt::format("{}/{:016x}", cache_directory(), std::hash<Text>{}(content));
}

// Makes `path` unless it exists. The lock only saves work; the rename is what keeps readers safe.
void produce(const std::string& path, const std::function<void(const std::string&)>& make) {
  if (access(path.c_str(), R_OK) == 0) return;
  for (size_t slash = 0; (slash = path.find('/', slash + 1)) != Text::npos;) {
    mkdir(path.substr(0, slash).c_str(), 0700);
  }
  const UniqueFd lock(open((path + ".lock").c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
  if (!lock) fail_on("cannot write in " + cache_directory() + " (set XE_SIM_CACHE)");
  flock(lock.get(), LOCK_EX);
  if (access(path.c_str(), R_OK) == 0) return;
  const std::string partial = fmt::format("{}.{}", path, getpid());
  make(partial);
  if (rename(partial.c_str(), path.c_str()) != 0) fail_on(path);
  unlink((path + ".lock").c_str());
}

void write_file(const std::string& path, Text content) {
  const UniqueFd file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  if (write(file.get(), content.data(), content.size()) != std::ssize(content)) fail_on(path);
}

void store(const std::string& path, Text content) {
  produce(path, [&](const std::string& partial) { write_file(partial, content); });
}

// The tool gets none of the application's environment, which preloads libraries.
void run(Words words) {
  std::vector<char*> arguments;
  for (auto& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  char search[] = "PATH=/usr/local/bin:/usr/bin:/bin";
  std::string temporary = "TMPDIR=" + cache_directory();
  char* variables[] = {search, temporary.data(), nullptr};

  const UniqueFd log(memfd_create("xe_sim_log", MFD_CLOEXEC));
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, log.get(), STDERR_FILENO);
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), variables);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail_on("cannot run " + words[0], error);
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  if (status != 0) {
    throw BuildFailure{words[0] +
                       " failed: " + read_file(fmt::format("/proc/self/fd/{}", log.get()))};
  }
}

// Checked code is for any x86-64, so that an emulated guest finds what its host has compiled.
Words flags_for(Target target) {
  if (target == Target::ptx) {
    return {"-S", "--target=nvptx64-nvidia-cuda", "-Xclang", "-target-cpu", "-Xclang", "sm_80"};
  }
  Words flags{"-shared", "-fPIC"};
#ifdef __x86_64__
  if (target == Target::host_fast && __builtin_cpu_supports("avx2")) flags.emplace_back("-mavx2");
#endif
  return flags;
}

}  // namespace

std::string cached(Text input, const char* suffix, const std::function<std::string()>& make) {
  const std::string path = path_for(input) + suffix;
  produce(path, [&](const std::string& partial) { write_file(partial, make()); });
  return read_file(path);
}

std::string cache_directory() {
  return settings().cache.empty() ? user_cache() + "/kernels" : settings().cache;
}

std::string read_file(const std::string& path) {
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status {};
  if (!file || fstat(file.get(), &status) != 0) fail_on(path);
  std::string content(status.st_size, '\0');
  if (read(file.get(), content.data(), content.size()) != status.st_size) fail_on(path);
  return content;
}

std::string translate(std::span<const std::byte> spirv) {
  const Text content(reinterpret_cast<const char*>(spirv.data()), spirv.size());
  if (!content.starts_with("\x03\x02\x23\x07")) throw BuildFailure{"the module is not SPIR-V"};
  const std::string stem = path_for(content);
  produce(stem + ".ll", [&](const std::string& partial) {
    store(stem + ".spv", content);
    run({XE_SIM_LLVM_SPIRV, "-r", stem + ".spv", "-o", partial});
    run({XE_SIM_CLANG, "--target=spir64", "-S", "-emit-llvm", "-x", "ir", partial, "-o", partial});
  });
  return read_file(stem + ".ll");
}

std::string compile(Text assembly, Target target) {
  Words words = flags_for(target);
  std::string source = "; compiled with";
  for (const auto& flag : words) source += ' ' + flag;
  source += '\n' + lower(assembly, target);
  const std::string stem = path_for(source);
  std::string path = stem + (target == Target::ptx ? ".ptx" : ".so");
  produce(path, [&](const std::string& partial) {
    store(stem + ".ll", source);
    words.insert(words.begin(), {XE_SIM_CLANG, "-O2", "-w", stem + ".ll", "-o", partial});
    run(words);
  });
  return path;
}

}  // namespace xe::sim
