// The variables of libfabric and of the MPI libraries that can keep device buffers from xe_verbs.
// The glue and xe-doctor both judge them here.
#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace xe {

enum class MpiFamily { mpich, open_mpi };

struct Variable {
  std::string name;
  std::string value;

  // Whether it has one of these values, in any case.
  bool is(std::initializer_list<const char*> values) const;
};

std::optional<Variable> find_variable(const std::string& name);
// Finds MPICH's control variable, under whichever of its prefixes it is set.
std::optional<Variable> find_cvar(const std::string& name);

struct Obstacle {
  Variable variable;
  std::string cause;  // It may be empty.
  std::string fix;

  std::string text() const;
};

// These choose another network, so that MPI does not use the provider at all.
std::optional<Obstacle> provider_obstacle();
std::vector<Obstacle> network_obstacles(MpiFamily mpi);
// These make an MPI that uses the provider copy buffers with the CPU.
std::vector<Obstacle> copying_obstacles(MpiFamily mpi);

// Whether MPICH has been told to send node-local messages itself.
bool mpich_keeps_nodes();

}  // namespace xe
