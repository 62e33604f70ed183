// The MPI library beneath the glue.
//
// Fortran bindings and profilers call PMPI_ names, so the glue takes those over as well. Inside
// namespace xe::glue each such name is declared again here, and means the library's own function.
#pragma once

#include <mpi.h>

#include <atomic>
#include <string_view>

#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

// What this MPI has, for the table of calls.
#define XE_LARGE_COUNTS (MPI_VERSION >= 4)
#define XE_MPI_4 (MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5)
#define XE_MPI_4_1 (MPI_VERSION * 10 + MPI_SUBVERSION >= 41)
#define XE_MPIX_INIT (OMPI_HAVE_MPI_EXT_PCOLLREQ && !XE_MPI_4)
#define XE_MPICH_4_3 (MPICH_NUMVERSION >= 40300000)
#define XE_STREAMS (MPICH_NUMVERSION >= 40100000)
// MPI 4.0 lacks the const of MPI_Pready_list's array.
#if XE_MPI_4_1 || MPICH_NUMVERSION >= 40100000
#define XE_PARTITION_LIST const int*
#else
#define XE_PARTITION_LIST int*
#endif

namespace xe::glue {

#ifdef MPICH
constexpr bool kMpich = true;
#else
constexpr bool kMpich = false;
#endif

// The library's own definition, or null.
void* library_symbol(const char* name);
// Records one before the library's symbol is redirected to the glue. The name must last.
void keep_library_symbol(std::string_view name, void* address);

template <class Signature>
class LibraryCall;

template <class... Parameters>
class LibraryCall<int(Parameters...)> {
 public:
  constexpr explicit LibraryCall(const char* name) : name_(name) {}

  int operator()(Parameters... arguments) {
    const Function function = function_.load(std::memory_order_relaxed);
    return function != nullptr ? function(arguments...) : first_call(arguments...);
  }

 private:
  using Function = int (*)(Parameters...);

  [[gnu::noinline, gnu::cold]] int first_call(Parameters... arguments) {
    const auto function = reinterpret_cast<Function>(library_symbol(name_));
    function_.store(function, std::memory_order_relaxed);
    return function != nullptr ? function(arguments...) : MPI_ERR_UNSUPPORTED_OPERATION;
  }

  const char* name_;
  std::atomic<Function> function_ = nullptr;
};

#include "mpi_glue/generated/library_calls.inc"

// The large-count form of a call where MPI has one. Otherwise no count has more than an int.
#if XE_LARGE_COUNTS
#define XE_LARGE_FORM(name) name##_c
#else
#define XE_LARGE_FORM(name) name
#endif

}  // namespace xe::glue
