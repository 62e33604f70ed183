#include "kernels/binary.hpp"

#include <elf.h>

#include <charconv>
#include <cstring>
#include <map>
#include <stdexcept>
#include <string>

namespace xe::intel {
namespace {

using Text = std::string_view;
using Kernels = std::vector<KernelBinary>;

// Both throw std::out_of_range, as substr does.
Text slice(Text bytes, uint64_t offset, uint64_t size) {
  const Text part = bytes.substr(offset, size);
  if (part.size() != size) throw std::out_of_range("a binary is cut short");
  return part;
}

template <class T>
T read(Text bytes, uint64_t offset) {
  T value{};
  std::memcpy(&value, slice(bytes, offset, sizeof value).data(), sizeof value);
  return value;
}

Text until(Text text, Text end) { return text.substr(0, text.find(end)); }
Text until_nul(Text text) { return text.substr(0, text.find('\0')); }

// The section .ze_info is YAML, always laid out in the same way. These two read just enough of it.
std::vector<Text> items_after(Text text, Text marker) {
  std::vector<Text> items;
  for (size_t at = 0; (at = text.find(marker, at)) != Text::npos;) {
    at += marker.size();
    items.push_back(until(text.substr(at), marker));
  }
  return items;
}

Text first_value(Text text) { return until(text.substr(text.find_first_not_of(' ')), "\n"); }

uint32_t number_after(Text item, Text key) {
  const size_t at = item.find(key);
  if (at == Text::npos) return 0;
  const Text digits = first_value(item.substr(at + key.size()));
  uint32_t number = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), number);
  return number;
}

void read_payload_arguments(Text description, KernelBinary& kernel) {
  kernel.lanes = number_after(description, " simd_size:");
  for (const Text item : items_after(description, "\n      - arg_type:")) {
    const Text type = first_value(item);
    const uint32_t offset = number_after(item, " offset:");
    // An argument that is reached through a surface state has its address listed apart.
    const bool is_address = type == "buffer_address" ||
                            (type == "arg_bypointer" && item.find("stateless") != Text::npos);
    if (type == "enqueued_local_size" || type == "local_size") kernel.group_size_offset = offset;
    if (type == "global_id_offset") kernel.global_offset_offset = offset;
    if (type == "local_id") kernel.local_id_bytes = number_after(item, " size:");
    if (type == "arg_bypointer" && item.find(" slm\n") != Text::npos) {
      kernel.local_arguments.push_back(
          {number_after(item, " arg_index:"), 0, offset, sizeof(uint32_t)});
    }
    if (type != "arg_byvalue" && !is_address) continue;
    kernel.pieces.push_back({.argument = number_after(item, " arg_index:"),
                             .offset_in_argument = number_after(item, " source_offset:"),
                             .offset_in_payload = offset,
                             .size = number_after(item, " size:")});
  }
}

void read_zebin(Text file, Kernels& kernels) {
  constexpr uint16_t kIntelGraphics = 205;
  const auto header = read<Elf64_Ehdr>(file, 0);
  if (header.e_machine != kIntelGraphics) return;
  const auto section = [&](size_t index) {
    return read<Elf64_Shdr>(file, header.e_shoff + index * header.e_shentsize);
  };
  const Text names = file.substr(section(header.e_shstrndx).sh_offset);
  std::map<Text, Text> sections;
  for (size_t index = 0; index < header.e_shnum; ++index) {
    const Elf64_Shdr each = section(index);
    if (each.sh_type == SHT_NOBITS) continue;
    sections[until_nul(names.substr(each.sh_name))] = slice(file, each.sh_offset, each.sh_size);
  }
  const Text list = until(sections[".ze_info"], "\nkernels_misc_info");
  for (const Text description : items_after(list, "\n  - name:")) {
    const Text name = first_value(description);
    const auto code = sections.find(".text." + std::string(name));
    if (code == sections.end()) continue;
    read_payload_arguments(description, kernels.emplace_back(KernelBinary{name, code->second}));
  }
}

struct ProgramHeader {
  uint32_t magic, version, device, pointer_size, kernel_count, stepping, patch_list_size;
};

// The name, the four heaps and the patch list follow it.
struct KernelHeader {
  uint32_t checksum, hash[2];
  uint32_t name_size, patch_list_size;
  uint32_t code_heap_size, general_heap_size, dynamic_heap_size, surface_heap_size;
  uint32_t code_size;
};

struct PatchToken {
  enum Kind : uint32_t {
    kDataParameter = 17,
    kThreadPayload = 22,
    kExecutionEnvironment = 23,
    kGlobalPointerArgument = 30
  };
  Kind kind;
  uint32_t size;
};

struct DataParameter {
  enum Type : uint32_t {
    kArgument = 1,
    kGroupSize = 2,
    kLocalArgument = 8,
    kGlobalOffset = 16,
    kEnqueuedGroupSize = 28
  };
  PatchToken token;
  Type type;
  uint32_t argument, offset, size, source_offset;
};

struct GlobalPointerArgument {
  PatchToken token;
  uint32_t argument, surface_offset, offset, size;
};

struct ThreadPayload {
  PatchToken token;
  uint32_t has_header, has_local_id[3];
};

struct ExecutionEnvironment {
  PatchToken token;
  uint32_t required_group_size[3], lanes;
};

void read_data_parameter(const DataParameter& data, KernelBinary& kernel) {
  if (data.type == DataParameter::kArgument) {
    kernel.pieces.push_back({data.argument, data.source_offset, data.offset, data.size});
  } else if (data.type == DataParameter::kLocalArgument) {
    kernel.local_arguments.push_back({data.argument, 0, data.offset, sizeof(uint32_t)});
  } else if (data.source_offset != 0) {
    return;  // The other dimensions follow the first.
  } else if (data.type == DataParameter::kEnqueuedGroupSize ||
             data.type == DataParameter::kGroupSize) {
    kernel.group_size_offset = data.offset;
  } else if (data.type == DataParameter::kGlobalOffset) {
    kernel.global_offset_offset = data.offset;
  }
}

void read_patch_list(Text list, KernelBinary& kernel) {
  bool has_local_ids = false;
  while (!list.empty()) {
    const auto token = read<PatchToken>(list, 0);
    if (token.kind == PatchToken::kGlobalPointerArgument) {
      const auto pointer = read<GlobalPointerArgument>(list, 0);
      kernel.pieces.push_back({pointer.argument, 0, pointer.offset, pointer.size});
    } else if (token.kind == PatchToken::kDataParameter) {
      read_data_parameter(read<DataParameter>(list, 0), kernel);
    } else if (token.kind == PatchToken::kThreadPayload) {
      has_local_ids = read<ThreadPayload>(list, 0).has_local_id[0] != 0;
    } else if (token.kind == PatchToken::kExecutionEnvironment) {
      kernel.lanes = read<ExecutionEnvironment>(list, 0).lanes;
    }
    list = list.substr(std::max<size_t>(token.size, sizeof token));
  }
  if (has_local_ids) kernel.local_id_bytes = 3 * std::max(kernel.lanes, 16U) * sizeof(uint16_t);
}

void read_patch_token_program(Text file, Kernels& kernels) {
  const auto program = read<ProgramHeader>(file, 0);
  if (program.pointer_size != sizeof(uint64_t)) return;
  file = file.substr(sizeof program + program.patch_list_size);
  for (uint32_t index = 0; index < program.kernel_count; ++index) {
    const auto header = read<KernelHeader>(file, 0);
    const uint64_t code = sizeof header + header.name_size;
    const uint64_t patches = code + header.code_heap_size + header.general_heap_size +
                             header.dynamic_heap_size + header.surface_heap_size;
    KernelBinary kernel{until_nul(slice(file, sizeof header, header.name_size)),
                        slice(file, code, header.code_size)};
    read_patch_list(slice(file, patches, header.patch_list_size), kernel);
    kernels.push_back(std::move(kernel));
    file = file.substr(patches + header.patch_list_size);
  }
}

void read_each(Text bytes, Text magic, void (*reader)(Text, Kernels&), Kernels& kernels) {
  while (const void* found = memmem(bytes.data(), bytes.size(), magic.data(), magic.size())) {
    bytes.remove_prefix(static_cast<const char*>(found) - bytes.data());
    try {
      reader(bytes, kernels);
    } catch (const std::out_of_range&) {
      // These bytes only looked like the start of a binary.
    }
    bytes.remove_prefix(magic.size());
  }
}

}  // namespace

Kernels find_kernels(Text bytes) {
  Kernels kernels;
  read_each(bytes, ELFMAG, read_zebin, kernels);
  read_each(bytes, "CTNI", read_patch_token_program, kernels);
  return kernels;
}

}  // namespace xe::intel
