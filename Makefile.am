ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -I$(top_srcdir) -I$(top_srcdir)/include -I$(top_srcdir)/prov/xe_verbs/src \
  $(FABRIC_CPPFLAGS) $(ZE_CPPFLAGS) $(VERBS_CFLAGS) $(FMT_CFLAGS)
AM_CFLAGS = $(WARNING_FLAGS) -pthread
AM_CXXFLAGS = $(WARNING_FLAGS) -pthread -fvisibility=hidden -fvisibility-inlines-hidden
AM_LDFLAGS = -pthread

# Each part of the tree adds to these from its own Makefile.include.
bin_PROGRAMS =
lib_LTLIBRARIES =
noinst_LTLIBRARIES =
check_PROGRAMS =
check_LTLIBRARIES =
TESTS =
BUILT_SOURCES =
CLEANFILES =
EXTRA_DIST = .clang-format .clang-tidy LICENSE autogen.sh docs

rdmaincludedir = $(includedir)/rdma
rdmainclude_HEADERS = include/rdma/fi_ext_xe_verbs.h

include common/Makefile.include
include prov/xe_verbs/Makefile.include
include prov/xe_verbs/test/Makefile.include
include prov/xe_verbs/test/gpu/Makefile.include
include prov/xe_verbs/test/ib/Makefile.include
include mpi_glue/Makefile.include
include mpi_glue/kernels/Makefile.include
include mpi_glue/examples/Makefile.include
include tools/Makefile.include
include fabtests/sim/Makefile.include
include fabtests/conformance/Makefile.include
include fabtests/intel/Makefile.include
include fabtests/vm/Makefile.include
include tools/xe-bench/Makefile.include
include fabtests/clients/Makefile.include
include man/Makefile.include
include contrib/Makefile.include
include scripts/Makefile.include
