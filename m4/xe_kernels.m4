# Finds the programs that turn OpenCL C kernels into SPIR-V. The translator reads only the bitcode
# of its own LLVM release, so the two must match. A tarball holds the SPIR-V of the glue's kernels,
# so only a git checkout needs these programs to build the glue.
AC_DEFUN([XE_KERNELS], [
  AC_ARG_VAR([SPIRV_CLANG], [clang that compiles the glue's kernels])
  AC_ARG_VAR([LLVM_SPIRV], [SPIR-V translator of the same LLVM release as SPIRV_CLANG])
  AC_CHECK_PROGS([SPIRV_CLANG], [clang-14 clang])
  AC_CHECK_PROGS([LLVM_SPIRV], [llvm-spirv-14 llvm-spirv])
  have_spirv_compiler=no
  AS_IF([test -n "$SPIRV_CLANG" && test -n "$LLVM_SPIRV"], [have_spirv_compiler=yes])

  AS_IF([test "$have_mpi:$have_spirv_compiler" = yes:no &&
         test ! -f "$srcdir/mpi_glue/kernels/pack.spv"], [
    problem="outside a tarball, the MPI glue needs clang and llvm-spirv"
    problem="$problem (Debian: clang-14 llvm-spirv-14)"
    AS_IF([test -n "$with_mpi"], [AC_MSG_ERROR([$problem])])
    AC_MSG_WARN([$problem: leaving it out])
    have_mpi=no MPI_CPPFLAGS= MPI_LIBS=
  ])
  AM_CONDITIONAL([HAVE_MPI], [test "$have_mpi" = yes])
  AM_CONDITIONAL([HAVE_SPIRV_COMPILER], [test "$have_spirv_compiler" = yes])
])
