# shellcheck shell=bash
# Keeps MPI launchers and TCP transports on the loopback interface, and lets Open MPI run as root
# and on few cores, as in a container or a guest.
# Between two guests, Hydra keeps the settings that fabtests/vm/run gave it.
[[ ${XE_GUEST_NODES:-} == 2 ]] || export HYDRA_IFACE=lo HYDRA_LAUNCHER=fork
export I_MPI_HYDRA_IFACE=lo I_MPI_HYDRA_BOOTSTRAP=fork
export OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_btl_tcp_if_include=lo PRTE_MCA_oob_tcp_if_include=lo
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
export FI_TCP_IFACE=lo FI_SOCKETS_IFACE=lo FI_UDP_IFACE=lo FI_NET_IFACE=lo
