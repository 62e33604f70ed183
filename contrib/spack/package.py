"""A Spack recipe. Untested: see docs/installing.md.

Copy it to packages/xe_verbs/ in a Spack repository, then, in the folder that holds the tarball of
`make dist`: spack install --no-checksum xe-verbs
"""

import os

from spack.package import (
    AutotoolsPackage,
    EnvironmentModifications,
    depends_on,
    license,
    variant,
    version,
)


class XeVerbs(AutotoolsPackage):
    """A libfabric provider and an MPI layer for Intel Xe GPU memory."""

    url = f"file://{os.getcwd()}/xe_verbs-0.1.0.tar.gz"
    manual_download = True

    license("BSD-2-Clause")

    version("0.1.0")

    variant("mpi", default=True, description="Build the MPI glue")

    depends_on("c", type="build")
    depends_on("cxx", type="build")
    depends_on("pkgconfig", type="build")
    depends_on("boost@1.81:", type="build")
    depends_on("cli11", type="build")
    depends_on("nlohmann-json", type="build")
    depends_on("tl-expected", type="build")
    depends_on("xxhash", type="build")
    depends_on("fmt@8:")
    depends_on("libfabric@1.17:")
    depends_on("oneapi-level-zero")
    depends_on("rdma-core")

    depends_on("mpi", when="+mpi")
    depends_on("mpich netmod=ofi", when="+mpi ^[virtuals=mpi] mpich")
    depends_on("openmpi fabrics=ofi", when="+mpi ^[virtuals=mpi] openmpi")

    def configure_args(self) -> list[str]:
        spec = self.spec
        return [
            f"--with-libfabric={spec['libfabric'].prefix}",
            f"--with-ze={spec['oneapi-level-zero'].prefix}",
            f"--with-mpi={spec['mpi'].prefix}" if spec.satisfies("+mpi") else "--without-mpi",
        ]

    def setup_run_environment(self, env: EnvironmentModifications) -> None:
        env.prepend_path("FI_PROVIDER_PATH", self.prefix.lib.libfabric)
