#include "xe-doctor/topology.hpp"

#include <algorithm>

namespace xe::doctor {
namespace {

struct Node {
  std::string name;
  bool is_bridge = false;
  std::vector<Node> children{};

  Node& child(const std::string& wanted, bool bridge = false) {
    const auto found = std::find_if(children.begin(), children.end(),
                                    [&](const Node& node) { return node.name == wanted; });
    return found != children.end() ? *found : children.emplace_back(Node{wanted, bridge});
  }
};

void plant(Node& root, const Leaf& leaf) {
  const std::vector<std::string>& route = leaf.place.route;
  Node* node = &root;
  if (route.empty()) {
    node = &node->child("not on a PCI bus");
  } else {
    const int numa = leaf.place.numa_node;
    if (numa >= 0) node = &node->child("NUMA node " + std::to_string(numa));
    node = &node->child("host bridge " + route.front());
    for (size_t i = 1; i + 1 < route.size(); ++i) node = &node->child("bridge " + route[i], true);
    node = &node->child("card " + route.back(), true);
  }
  node->child(route.empty() ? leaf.label : leaf.label + " at " + route.back());
}

void draw_children(const Node& parent, const std::string& margin, std::vector<std::string>& lines) {
  for (const Node& child : parent.children) {
    const Node* shown = &child;
    while (shown->is_bridge && shown->children.size() == 1) shown = &shown->children.front();
    const bool last = &child == &parent.children.back();
    lines.push_back(margin + (last ? "`- " : "|- ") + shown->name);
    draw_children(*shown, margin + (last ? "   " : "|  "), lines);
  }
}

}  // namespace

std::vector<std::string> draw_topology(const std::vector<Leaf>& leaves) {
  Node root{leaves.empty() ? "this machine, with no GPU or NIC to draw" : "this machine"};
  for (const Leaf& leaf : leaves) plant(root, leaf);
  std::vector<std::string> lines{root.name};
  draw_children(root, "", lines);
  return lines;
}

}  // namespace xe::doctor
