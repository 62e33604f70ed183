#include "kernels/lower.hpp"

#include <fmt/core.h>

#include <cctype>
#include <cstdlib>

#include "core/settings.hpp"

namespace xe::sim {
namespace {

using Text = std::string_view;

constexpr Text kKernel = "define spir_kernel void @";
constexpr Text kGlobal = " addrspace(1)*";
constexpr Text kTouchType = "i8 addrspace(1)* (i8*, i8 addrspace(1)*, i64, i64)*";

// Empty unless both ends are found.
Text between(Text text, Text before, Text after) {
  const size_t start = text.find(before);
  if (start == Text::npos) return {};
  text.remove_prefix(start + before.size());
  const size_t end = text.find(after);
  return end == Text::npos ? Text{} : text.substr(0, end);
}

std::string without(std::string text, Text word) {
  for (size_t at = 0; (at = text.find(word, at)) != Text::npos;) text.erase(at, word.size());
  return text;
}

// A scalar or a vector.
struct Number {
  explicit Number(Text type) {
    if (type.starts_with('<')) {
      lanes = std::strtoul(type.data() + 1, nullptr, 10);
      type = between(type, " x ", ">");
    }
    floating = type == "float" || type == "double";
    if (floating) bits = type == "float" ? 32 : 64;
    if (type.starts_with('i')) bits = std::strtoul(type.data() + 1, nullptr, 10);
    if (bits == 0) throw BuildFailure{fmt::format("the type {} is not supported", type)};
  }

  size_t lanes = 1;
  size_t bits = 0;
  bool floating = false;
};

std::vector<Text> parameter_types(Text definition) {
  const size_t open = definition.find('(') + 1;
  std::vector<Text> types;
  for (Text parameter : split(definition.substr(open, definition.rfind(')') - open), ',')) {
    parameter.remove_prefix(parameter.find_first_not_of(' '));
    const size_t last = parameter.find_last_of("*>");
    types.push_back(parameter.substr(0, last == Text::npos ? parameter.find(' ') : last + 1));
  }
  return types;
}

// convert_int8(ushort8) and the like, which is what a cast between vectors comes back as.
std::string conversion(Text name, Text to_type, Text from_type) {
  const Number to(to_type);
  const Number from(from_type);
  const bool from_unsigned = Text("htjm").find(name.back()) != Text::npos;
  const bool to_unsigned = name.find("convert_u") != Text::npos;
  const char* cast = "bitcast";
  if (to.floating != from.floating) {
    cast =
        to.floating ? (from_unsigned ? "uitofp" : "sitofp") : (to_unsigned ? "fptoui" : "fptosi");
  } else if (to.bits < from.bits) {
    cast = to.floating ? "fptrunc" : "trunc";
  } else if (to.bits > from.bits) {
    cast = to.floating ? "fpext" : (from_unsigned ? "zext" : "sext");
  }
  return fmt::format("  %result = {} {} %0 to {}\n", cast, from_type, to_type);
}

// Launches have one dimension; the others hold one item.
std::string geometry(bool is_size, Target target) {
  std::string body = fmt::format("  %first = load i64, i64* @xe_{}\n", is_size ? "items" : "item");
  if (target == Target::ptx) {
    body = fmt::format(R"(  %group32 = call i32 @llvm.nvvm.read.ptx.sreg.{}.x()
  %width32 = call i32 @llvm.nvvm.read.ptx.sreg.ntid.x()
  %local32 = {}
  %group = zext i32 %group32 to i64
  %width = zext i32 %width32 to i64
  %local = zext i32 %local32 to i64
  %before = mul i64 %group, %width
  %first = add i64 %before, %local
)",
                       is_size ? "nctaid" : "ctaid",
                       is_size ? "add i32 0, 0" : "call i32 @llvm.nvvm.read.ptx.sreg.tid.x()");
  }
  return body + fmt::format(R"(  %is_first = icmp eq i32 %0, 0
  %result = select i1 %is_first, i64 %first, i64 {}
)",
                            is_size ? 1 : 0);
}

std::string built_in(Text declaration, Target target) {
  const Text name = between(declaration, "@", "(");
  const Text returned = between(declaration, "declare ", " @");
  const Text taken = between(declaration, "(", ")");
  std::string body;
  if (name == "_Z13get_global_idj" || name == "_Z15get_global_sizej") {
    body = geometry(name == "_Z15get_global_sizej", target);
  } else if (name.find("convert_") != Text::npos && name.find("_sat") == Text::npos &&
             name.find("_rt") == Text::npos) {
    body = conversion(name, returned, taken);
  } else {
    throw BuildFailure{fmt::format("the built-in function {} is not supported", name)};
  }
  return fmt::format("define internal {0} @{1}({2} %0) alwaysinline {{\n{3}  ret {0} %result\n}}",
                     returned, name, taken, body);
}

// Sends a load or store of global memory through the Touch function. Other lines pass unchanged.
std::string check_access(Text line, size_t serial) {
  const size_t end = line.rfind(", align ");
  const size_t mark = line.rfind(fmt::format("{} %", kGlobal), end);
  const bool accesses = line.starts_with("  store ") || line.find(" = load ") != Text::npos;
  if (!accesses || end == Text::npos || mark == Text::npos || line.find(',', mark) != end) {
    return std::string(line);
  }
  const size_t type = line.rfind(", ", mark) + 2;
  const size_t pointer = mark + kGlobal.size() + 1;
  return fmt::format(R"(  %asked{0} = bitcast {1}{2} {3} to i8{2}
  %touch{0} = load {4}, {4}* @xe_touch
  %context{0} = load i8*, i8** @xe_context
  %given{0} = call i8{2} %touch{0}(i8* %context{0}, i8{2} %asked{0},
      i64 ptrtoint ({1}* getelementptr ({1}, {1}* null, i32 1) to i64), i64 {5})
  %checked{0} = bitcast i8{2} %given{0} to {1}{2}
{6}%checked{0}{7})",
                     serial, line.substr(type, mark - type), kGlobal,
                     line.substr(pointer, end - pointer), kTouchType,
                     std::strtoul(line.data() + end + Text(", align ").size(), nullptr, 10),
                     line.substr(0, pointer), line.substr(end));
}

std::string runner(Text definition) {
  std::string loads;
  std::string passed;
  size_t index = 0;
  for (const Text type : parameter_types(definition)) {
    loads += fmt::format(R"(  %slot{0} = getelementptr i8*, i8** %arguments, i64 {0}
  %raw{0} = load i8*, i8** %slot{0}
  %typed{0} = bitcast i8* %raw{0} to {1}*
  %value{0} = load {1}, {1}* %typed{0}, align 1
)",
                         index, type);
    passed += fmt::format("{}{} %value{}", index == 0 ? "" : ", ", type, index);
    ++index;
  }
  return fmt::format(R"(
define void @xe_run_{0}(i8** %arguments, i64 %items, {1} %touch, i8* %context) {{
start:
  store i64 %items, i64* @xe_items
  store {1} %touch, {1}* @xe_touch
  store i8* %context, i8** @xe_context
{2}  br label %loop
loop:
  %item = phi i64 [0, %start], [%next, %loop]
  store i64 %item, i64* @xe_item
  call void @{0}({3}) alwaysinline
  %next = add i64 %item, 1
  %more = icmp ult i64 %next, %items
  br i1 %more, label %loop, label %done
done:
  ret void
}}
)",
                     between(definition, "@", "("), kTouchType, loads, passed);
}

std::string prelude(Target target) {
  if (target == Target::ptx) {
    return R"(declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
declare i32 @llvm.nvvm.read.ptx.sreg.ntid.x()
declare i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
declare i32 @llvm.nvvm.read.ptx.sreg.nctaid.x()
)";
  }
  return fmt::format(R"(@xe_item = internal global i64 0
@xe_items = internal global i64 0
@xe_context = internal global i8* null
@xe_touch = internal global {} null
)",
                     kTouchType);
}

}  // namespace

std::vector<Signature> signatures_of(Text assembly) {
  std::vector<Signature> kernels;
  for (const Text line : split(assembly, '\n')) {
    if (line.find("addrspace(3)") != Text::npos || line.find("@llvm.memcpy.p1") != Text::npos) {
      throw BuildFailure{"local memory and copies of global structures are not supported"};
    }
    if (!line.starts_with(kKernel)) continue;
    Signature& kernel = kernels.emplace_back(Signature{std::string(between(line, "@", "(")), {}});
    for (const Text type : parameter_types(line)) {
      if (type.ends_with(kGlobal)) {
        kernel.parameters.push_back({Parameter::Kind::pointer, sizeof(void*)});
      } else {
        const Number number(type);
        kernel.parameters.push_back({Parameter::Kind::value, number.lanes * number.bits / 8});
      }
    }
  }
  return kernels;
}

std::string lower(Text assembly, Target target) {
  std::string body;
  std::string runners;
  size_t serial = 0;
  for (const Text original : split(assembly, '\n')) {
    if (original.starts_with("target ") || original.starts_with("source_filename")) continue;
    std::string line = without(std::string(original), "spir_func ");
    if (line.starts_with(kKernel)) {
      if (target != Target::ptx) runners += runner(line);
      line.replace(0, kKernel.size(),
                   target == Target::ptx ? "define ptx_kernel void @" : "define internal void @");
    } else if (line.starts_with("declare ") && line.find("@llvm.") == Text::npos) {
      line = built_in(line, target);
    } else if (line.find(" call ") != Text::npos) {
      // The built-ins are called as if they read no memory, and ours do.
      line.resize(line.rfind(')') + 1);
    } else if (target == Target::host_checked) {
      line = check_access(line, ++serial);
    }
    body += line + '\n';
  }
  return prelude(target) + body + runners;
}

}  // namespace xe::sim
