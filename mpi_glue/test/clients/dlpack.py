"""Two ranks pass DLPack arrays on the device to mpi4py. The argument is device.c as a library."""

import ctypes
import struct
import sys
from collections.abc import Callable

from mpi4py import MPI

COUNT = 20000
ONEAPI = 14  # DLPack's device type for a pointer of Level Zero's.
# DLPack's code and bits for each type.
TYPES = {"int32": (0, 32), "float16": (2, 16), "float32": (2, 32), "bfloat16": (4, 16)}

device = ctypes.CDLL(sys.argv[1])
device.device_allocate.restype = ctypes.c_void_p
device.device_allocate.argtypes = [ctypes.c_size_t]
device.device_copy.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t]
make_capsule = ctypes.pythonapi.PyCapsule_New
make_capsule.restype = ctypes.py_object
make_capsule.argtypes = [ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p]


def encode(kind: str, values: list[int]) -> bytes:
    if kind == "bfloat16":
        return b"".join(struct.pack("<f", value)[2:] for value in values)
    letter = {"int32": "i", "float16": "e", "float32": "f"}[kind]
    return struct.pack(f"<{len(values)}{letter}", *values)


class Array:
    """Offers device memory through DLPack and nothing else, as dpnp's and PyTorch's arrays do."""

    def __init__(self, kind: str, values: list[int]) -> None:
        data = encode(kind, values)
        self.size = len(data)
        self.address = device.device_allocate(self.size)
        device.device_copy(self.address, data, self.size)
        self.shape = ctypes.c_int64(len(values))
        # A DLManagedTensor of one dimension, with no strides, offset or deleter.
        self.tensor = ctypes.create_string_buffer(struct.pack(
            "PiiiBBHPPQPP", self.address, ONEAPI, 0, 1, *TYPES[kind], 1,
            ctypes.addressof(self.shape), 0, 0, 0, 0))

    def __dlpack_device__(self) -> tuple[int, int]:
        return ONEAPI, 0

    def __dlpack__(self, stream: int | None = None) -> object:
        return make_capsule(self.tensor, b"dltensor", None)

    def download(self) -> bytes:
        host = ctypes.create_string_buffer(self.size)
        device.device_copy(host, self.address, self.size)
        return host.raw


def values_of(rank: int) -> list[int]:
    """They and their sums are exact in every type."""
    return [(i * (rank + 1)) % 100 - 30 for i in range(COUNT)]


def run(comm: MPI.Intracomm, kind: str) -> None:
    other = 1 - comm.rank
    sent, received = Array(kind, values_of(comm.rank)), Array(kind, [0] * COUNT)
    comm.Sendrecv(sent, other, recvbuf=received)
    assert received.download() == encode(kind, values_of(other))
    comm.Bcast(received, root=0)
    assert received.download() == encode(kind, values_of(1))

    both = list(zip(values_of(0), values_of(1)))
    for op, result in ((MPI.SUM, [a + b for a, b in both]), (MPI.MAX, [max(two) for two in both])):
        if kind == "bfloat16":
            # mpi4py takes this type for bytes, so it has to be named.
            bfloat16 = MPI.BYTE.Create_contiguous(2).Commit()
            bfloat16.Set_name("xe_mpi_bfloat16")
            comm.Allreduce([sent, bfloat16], [received, bfloat16], op)
            bfloat16.Free()
        else:
            comm.Allreduce(sent, received, op)
        assert received.download() == encode(kind, result), kind


def expect_error(error_class: int, call: Callable[..., None], *arguments: object) -> None:
    try:
        call(*arguments)
    except MPI.Exception as error:
        assert error.Get_error_class() == error_class, error
    else:
        raise AssertionError("the call was accepted")


def check_names(comm: MPI.Intracomm) -> None:
    """The meaning ends with the type, though its handle comes back, and needs two bytes."""
    plain, wide = (MPI.BYTE.Create_contiguous(size).Commit() for size in (2, 4))
    expect_error(MPI.ERR_OP, comm.Allreduce, [bytes(2), plain], [bytearray(2), plain])
    expect_error(MPI.ERR_ARG, wide.Set_name, "xe_mpi_bfloat16")


for name in TYPES:
    run(MPI.COMM_WORLD, name)
check_names(MPI.COMM_WORLD)
print("correct")
