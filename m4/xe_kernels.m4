# The tools that turn the glue's OpenCL C kernels into SPIR-V. The translator reads only the
# bitcode of its own LLVM release, so the two must match.
AC_DEFUN([XE_KERNELS], [
  AC_ARG_VAR([SPIRV_CLANG], [clang that compiles the glue's kernels])
  AC_ARG_VAR([LLVM_SPIRV], [SPIR-V translator of the same LLVM release as SPIRV_CLANG])
  AS_IF([test "$have_mpi" = yes], [
    AC_CHECK_PROGS([SPIRV_CLANG], [clang-14 clang])
    AC_CHECK_PROGS([LLVM_SPIRV], [llvm-spirv-14 llvm-spirv])
    AS_IF([test -z "$SPIRV_CLANG" || test -z "$LLVM_SPIRV"],
      [AC_MSG_ERROR([the MPI glue needs clang and llvm-spirv (Debian: clang-14 llvm-spirv-14)])])
  ])
])
