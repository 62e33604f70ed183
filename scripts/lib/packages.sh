# shellcheck shell=bash
# The Debian 12 packages behind each use of the project.

declare -A packages=(
  [build]="autoconf autoconf-archive automake libtool make g++ pkg-config
    libfabric-dev libfabric-bin libibverbs-dev ibverbs-providers libze-dev libze1
    libboost1.81-dev libcli11-dev libcriterion-dev libexpected-dev libfmt-dev
    libxxhash-dev nlohmann-json3-dev python3 clang-14 llvm-14 llvm-spirv-14"
  [openmpi]="libopenmpi-dev openmpi-bin"
  [bench]="gnuplot-nox jq librdmacm-dev valgrind"
  [guest]="busybox-static iproute2 kmod qemu-system-x86 xz-utils zstd"
  [tests]="clang-format clang-tidy flake8 mandoc man-db mypy shellcheck
    ccache debhelper dpkg-dev gfortran hpcc ibverbs-utils iproute2 patchelf spirv-tools strace"
  # This is Debian 12's build of Intel's GPU driver, for Level Zero and OpenCL. It also holds ocloc.
  [intel]="intel-opencl-icd"
)

# usage: install_packages GROUP...
install_packages() {
  local group package missing=() sudo=()
  if ! type -P dpkg-query >/dev/null; then
    echo "Not a Debian system: install the equivalents of scripts/lib/packages.sh yourself."
    return
  fi
  for group; do
    for package in ${packages[$group]}; do
      [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
        missing+=("$package")
    done
  done
  ((${#missing[@]} > 0)) || return 0
  if ((EUID != 0)); then
    sudo=(sudo)
    sudo -v || die "ask an administrator to run: apt-get install ${missing[*]}"
  fi
  step "Updating the package lists" "${sudo[@]}" apt-get update
  step "Installing ${missing[*]}" "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y --no-install-recommends -o DPkg::Lock::Timeout=300 "${missing[@]}"
}
