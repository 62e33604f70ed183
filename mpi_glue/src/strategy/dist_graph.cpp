#include "strategy/dist_graph.hpp"

#include <array>
#include <numeric>
#include <optional>

#include "runtime/nodes.hpp"
#include "runtime/settings.hpp"

namespace xe::glue {
namespace {

// One end of an edge, as it is sent to the rank there.
struct End {
  int is_incoming;
  int peer;
  int weight;
};

// For each rank, its ends. Nothing if MPI refuses the arguments.
std::optional<std::vector<std::vector<End>>> ends_of(const DeclaredEdges& edges, int size) {
  if (edges.count < 0) return std::nullopt;
  if (edges.count > 0 && (edges.sources == nullptr || edges.degrees == nullptr))
    return std::nullopt;
  std::vector<std::vector<End>> ends(size);
  for (int i = 0, next = 0; i < edges.count; ++i) {
    const int from = edges.sources[i];
    if (from < 0 || from >= size || edges.degrees[i] < 0) return std::nullopt;
    for (const int last = next + edges.degrees[i]; next < last; ++next) {
      if (edges.destinations == nullptr || edges.weights == nullptr) return std::nullopt;
      const int to = edges.destinations[next];
      const int weight = edges.weights != MPI_UNWEIGHTED ? edges.weights[next] : 0;
      if (to < 0 || to >= size || weight < 0) return std::nullopt;
      ends[from].push_back({0, to, weight});
      ends[to].push_back({1, from, weight});
    }
  }
  return ends;
}

std::vector<int> places_of(const std::vector<int>& counts) {
  std::vector<int> places(counts.size() + 1);
  std::partial_sum(counts.begin(), counts.end(), places.begin() + 1);
  return places;
}

std::vector<End> deliver(const std::vector<std::vector<End>>& ends, MPI_Comm comm) {
  std::vector<End> sent;
  std::vector<int> sizes;
  for (const std::vector<End>& part : ends) {
    sent.insert(sent.end(), part.begin(), part.end());
    sizes.push_back(part.size() * sizeof(End));
  }
  std::vector<int> room(sizes.size());
  require(PMPI_Alltoall(sizes.data(), 1, MPI_INT, room.data(), 1, MPI_INT, comm));
  const std::vector<int> places = places_of(room);
  std::vector<End> own(places.back() / sizeof(End));
  require(PMPI_Alltoallv(sent.data(), sizes.data(), places_of(sizes).data(), MPI_BYTE, own.data(),
                         room.data(), places.data(), MPI_BYTE, comm));
  return own;
}

}  // namespace

int create_dist_graph(const Site& site, MPI_Comm comm, const DeclaredEdges& edges, MPI_Info info,
                      int reorder, MPI_Comm* made, LibraryStep library) {
  if (!nodes_hidden() || comm == MPI_COMM_NULL || made == nullptr) return library();
  return guarded(site, [&] {
    const auto ends = is_inter(comm) ? std::nullopt : ends_of(edges, ranks_in(comm));
    if (!ends) return library();
    std::array<std::vector<int>, 2> peers;  // Outgoing, and then incoming.
    std::array<std::vector<int>, 2> weights;
    for (const End& end : deliver(*ends, comm)) {
      peers.at(end.is_incoming).push_back(end.peer);
      weights.at(end.is_incoming).push_back(end.weight);
    }
    const auto weights_of = [&](const std::vector<int>& list) -> const int* {
      if (edges.weights == MPI_UNWEIGHTED) return MPI_UNWEIGHTED;
      return list.empty() ? MPI_WEIGHTS_EMPTY : list.data();
    };
    return PMPI_Dist_graph_create_adjacent(comm, peers[1].size(), peers[1].data(),
                                           weights_of(weights[1]), peers[0].size(), peers[0].data(),
                                           weights_of(weights[0]), info, reorder, made);
  });
}

}  // namespace xe::glue
