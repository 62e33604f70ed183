// The way into the driver: every call is counted, may be failed on request, and takes the lock.
#pragma once

#include <level_zero/ze_ddi.h>

#include <algorithm>
#include <type_traits>

#include "core/objects.hpp"

namespace xe::sim {

template <size_t Size>
struct Name {
  constexpr Name(const char (&given)[Size]) { std::copy_n(given, Size, text); }
  char text[Size]{};
};

// A function's name and its count of calls.
using CallSite = decltype(Counts::by_function)::value_type;

// Also makes the name one that faults and counts can be asked for by.
CallSite& call_site(const char* function);
bool faults_are_known();

// `list`, if any, is a command list that the call must have to itself.
ze_result_t enter(CallSite& site, const void* list, ze_result_t (*body)(const void*),
                  const void* arguments);

template <Name Function, auto Body>
struct Entry;

// A body returns nothing, or its result; it refuses by throwing.
template <Name Function, class Returned, class First, class... Rest,
          Returned (*Body)(First, Rest...)>
struct Entry<Function, Body> {
  static inline CallSite* site = nullptr;

  static ze_result_t call(First first, Rest... rest) {
    const auto run = [&] {
      if constexpr (std::is_void_v<Returned>) {
        Body(first, rest...);
        return ZE_RESULT_SUCCESS;
      } else {
        return Body(first, rest...);
      }
    };
    // Waiting for a list, which alone among its calls returns a result, is open to any thread.
    const void* list = nullptr;
    if constexpr (std::is_same_v<First, ze_command_list_handle_t> && std::is_void_v<Returned>) {
      list = first;
    }
    return enter(
        *site, list, [](const void* bound) { return (*static_cast<decltype(&run)>(bound))(); },
        &run);
  }

  static auto* offer() {
    site = &call_site(Function.text);
    return &call;
  }
};

#define ENTRY(function, ...) (::xe::sim::Entry<#function, __VA_ARGS__>::offer())

// Defines the getter of a table, whose body fills `table`. The loader's tables grow with `version`.
#define TABLE(getter, type)                                                                     \
  static void fill_##getter(ze_api_version_t version, std::add_lvalue_reference_t<type> table); \
  XE_SIM_EXPORT ze_result_t getter(ze_api_version_t version, std::add_pointer_t<type> table) {  \
    if (ZE_MAJOR_VERSION(version) != 1) return ZE_RESULT_ERROR_UNSUPPORTED_VERSION;             \
    fill_##getter(version, *table);                                                             \
    return ZE_RESULT_SUCCESS;                                                                   \
  }                                                                                             \
  static void fill_##getter([[maybe_unused]] ze_api_version_t version,                          \
                            [[maybe_unused]] std::add_lvalue_reference_t<type> table)

// Fills a slot that API 1.`minor` added, if the loader has it. The headers need not know of it.
template <class Table, class Function>
void set_later_slot(ze_api_version_t version, Table& table, unsigned minor, size_t slot,
                    Function* function) {
  if (ZE_MINOR_VERSION(version) >= minor) reinterpret_cast<Function**>(&table)[slot] = function;
}

// The protocol of every call that lists things: a count of zero asks how many there are.
template <class T, class Fill>
void enumerate(uint32_t* count, T* items, size_t available, const Fill& fill) {
  require(count, ZE_RESULT_ERROR_INVALID_NULL_POINTER);
  const bool asks = *count == 0;
  if (asks || *count > available) *count = available;
  for (uint32_t i = 0; items && !asks && i < *count; ++i) fill(items[i], i);
}

// A structure to answer in, cleared but for its type and chain.
template <class T>
T& answer(T* properties) {
  require(properties, ZE_RESULT_ERROR_INVALID_NULL_POINTER);
  T cleared{};
  cleared.stype = properties->stype;
  cleared.pNext = properties->pNext;
  return *properties = cleared;
}

template <class T>
const T& given(const T* descriptor) {
  require(descriptor, ZE_RESULT_ERROR_INVALID_NULL_POINTER);
  return *descriptor;
}

// A structure's type as a number, since it may be newer than the headers.
inline uint32_t type_of(const void* structure) { return *static_cast<const uint32_t*>(structure); }

template <class T>
T* in_chain(const void* next, uint32_t type) {
  while (next && type_of(next) != type) next = static_cast<const ze_base_desc_t*>(next)->pNext;
  return static_cast<T*>(const_cast<void*>(next));
}

// The extension functions that concern memory. Null for any other name.
struct Driver;
void* memory_extension(const Driver& driver, std::string_view name);

// Prints the counts when the process ends, if XE_SIM_STATS asks for that.
void report_at_exit();

}  // namespace xe::sim

XE_SIM_EXPORT const xe_sim_control xe_sim_control_table;
