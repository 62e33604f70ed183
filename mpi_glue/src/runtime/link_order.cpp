#include "runtime/link_order.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cstdio>
#include <map>

#include "common/launcher.hpp"
#include "runtime/lifetime.hpp"
#include "runtime/redirect.hpp"

namespace xe::glue {
namespace {

#if defined(I_MPI_VERSION)
constexpr std::string_view kBuiltFor = "Intel MPI";
#elif defined(MPICH)
constexpr std::string_view kBuiltFor = "MPICH";
#else
constexpr std::string_view kBuiltFor = "Open MPI";
#endif

bool is_call(std::string_view name) {
  if (name.starts_with('P')) name.remove_prefix(1);
  return name.starts_with("MPI_") || name.starts_with("MPIX_");
}

// What one loaded object has to do with MPI.
struct Party {
  explicit Party(const LoadedObject& loaded) : object(&loaded) {
    for (const Elf64_Sym& symbol : loaded.symbols()) {
      const std::string_view name = loaded.name_of(symbol);
      if (is_import(symbol)) {
        const bool is_needed = ELF64_ST_BIND(symbol.st_info) != STB_WEAK;
        if (is_needed && is_call(name) && name.starts_with('P')) imports.push_back(name);
      } else if (is_function(symbol) && is_call(name)) {
        functions[name] = &symbol;
      } else if (name.starts_with("I_MPI_")) {
        vendor = "Intel MPI";
      } else if (name == "ompi_mpi_comm_world") {
        vendor = "Open MPI";
      }
    }
  }

  // No tool has a reason to define this one.
  bool is_library() const { return functions.contains("PMPI_Get_library_version"); }
  bool is_tool() const { return !is_library() && !imports.empty(); }
  const Elf64_Sym* find(std::string_view name) const {
    const auto found = functions.find(name);
    return found != functions.end() ? found->second : nullptr;
  }

  const LoadedObject* object;
  std::map<std::string_view, const Elf64_Sym*> functions;
  std::vector<std::string_view> imports;
  std::string_view vendor = "MPICH";
};

// Calls are about to go to the object with no reference that the dynamic linker knows of.
void keep_loaded(const Party& party) {
  ::dlopen(std::string(party.object->path()).c_str(), RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

// What earlier looks have done.
struct Settled {
  std::mutex mutex;
  bool replaces_library = false;
  bool stands_aside = false;
};

class Linker {
 public:
  Linker() : objects_(LoadedObject::all()), parties_(objects_.begin(), objects_.end()) {}

  void* settle(Settled& settled, std::string_view call) {
    const auto glue = std::ranges::find_if(parties_, [](const Party& party) {
      return party.object->holds(reinterpret_cast<void*>(&settle_link_order));
    });
    // A glue that comes after the library gets no calls, and must not get only some.
    const auto library = std::ranges::find_if(parties_, &Party::is_library);
    if (settled.stands_aside || library == parties_.end() || library < glue) return nullptr;
    glue_ = &*glue;
    const auto foreign = std::find_if(library, parties_.end(), [&](const Party& party) {
      return party.is_library() && !is_served(party);
    });
    // A foreign library that follows the glue's is the program's, unless the program asked for
    // ours.
    if (foreign == library || (foreign != parties_.end() && !is_wanted(*library))) {
      stand_aside_for(*foreign);
      settled.stands_aside = true;
    } else {
      if (!std::exchange(settled.replaces_library, true)) replace(*library);
      for (auto party = glue + 1; party != parties_.end(); ++party) {
        if (party->is_tool()) promote(*party, *library);
      }
    }
    const auto passed = given_.find(call);
    return passed != given_.end() ? passed->second : nullptr;
  }

 private:
  bool is_served(const Party& library) const {
    const auto is_there = [&](std::string_view name) { return library.functions.contains(name); };
    return glue_->object->needs(library.object->soname()) && library.vendor == kBuiltFor &&
           std::ranges::all_of(glue_->imports, is_there);
  }

  // A preloaded tool speaks only for itself. The program, and what it links, may import PMPI_
  // functions too, as the Fortran bindings do.
  bool is_wanted(const Party& library) const {
    const LoadedObject& program = objects_.front();
    return std::ranges::any_of(parties_, [&](const Party& party) {
      const bool is_programs = party.object == &program || program.needs(party.object->soname());
      return (is_programs || !party.is_tool()) && party.object->needs(library.object->soname());
    });
  }

  // The glue has brought its own MPI along, and perhaps the profiler, which may hide the program's.
  void stand_aside_for(const Party& foreign) {
    if (speaks_for_node()) {
      fmt::print(stderr,
                 "xe_mpi_glue: the glue was built for {}{} and cannot serve this program's {}, so "
                 "device buffers are left to that library: use xe-run --no-glue, or build xe_verbs "
                 "--with-mpi for it\n",
                 foreign.vendor == kBuiltFor ? "another " : "", kBuiltFor, foreign.object->path());
    }
    std::vector<Redirection> changes;
    for (const Party& party : parties_) {
      const bool is_for_ours = party.is_tool() && !party.object->needs(foreign.object->soname()) &&
                               !party.object->path().empty();
      if (&party >= &foreign || !(&party == glue_ || party.is_library() || is_for_ours)) continue;
      for (const auto& [name, symbol] : foreign.functions) {
        give(party, name, foreign.object->address_of(*symbol), changes);
      }
    }
    keep_loaded(foreign);
    redirect(objects_, changes);
  }

  // dlsym on the library's handle, and RTLD_NEXT from a tool, then find the wrappers.
  void replace(const Party& library) {
    std::vector<Redirection> changes;
    for (const auto& [name, wrapper] : glue_->functions) {
      const Elf64_Sym* own = library.find(name);
      if (own == nullptr) continue;
      keep_library_symbol(name, library.object->address_of(*own));
      changes.push_back({library.object, own, glue_->object->address_of(*wrapper)});
    }
    redirect(objects_, changes);
  }

  // The first tool to define a name has it, as it would with no glue. One that comes after the
  // library could not reach the library's PMPI_ functions, so it is not given those.
  void promote(const Party& tool, const Party& library) {
    std::vector<Redirection> changes;
    for (const auto& [name, symbol] : tool.functions) {
      const Party& holder = glue_->functions.contains(name) ? *glue_ : library;
      const Elf64_Sym* held = holder.find(name);
      if (held == nullptr || &holder > &tool || (name.starts_with('P') && &library < &tool) ||
          !holder.object->holds(holder.object->address_of(*held))) {
        continue;
      }
      give(holder, name, tool.object->address_of(*symbol), changes);
    }
    if (!changes.empty()) keep_loaded(tool);
    redirect(objects_, changes);
  }

  void give(const Party& holder, std::string_view name, void* target,
            std::vector<Redirection>& changes) {
    const Elf64_Sym* held = holder.find(name);
    if (held == nullptr) return;
    changes.push_back({holder.object, held, target});
    given_[name] = target;
  }

  std::vector<LoadedObject> objects_;
  std::vector<Party> parties_;  // In the same order.
  const Party* glue_ = nullptr;
  std::map<std::string_view, void*> given_;
};

}  // namespace

void* settle_link_order(std::string_view call) noexcept {
  return attempt([&] {
           auto& settled = process_wide<Settled>();
           const std::lock_guard lock(settled.mutex);
           return Linker().settle(settled, call);
         })
      .value_or(nullptr);
}

}  // namespace xe::glue
