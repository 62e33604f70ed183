"""Two ranks swap and sum device buffers through mpi4py. The argument is device.c as a library."""

import array
import ctypes
import sys

from mpi4py import MPI

COUNT = 20000
BYTES = 8 * COUNT

comm = MPI.COMM_WORLD
other = 1 - comm.rank
assert comm.sendrecv(comm.rank, other) == other  # Level Zero comes after the first message.

device = ctypes.CDLL(sys.argv[1])
device.device_allocate.restype = ctypes.c_void_p
device.device_allocate.argtypes = [ctypes.c_size_t]
device.device_copy.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t]


def values(rank: int) -> "array.array[float]":
    return array.array("d", range(rank, rank + COUNT))


def download(buffer: MPI.buffer) -> "array.array[float]":
    host = values(0)
    device.device_copy(host.buffer_info()[0], buffer.address, BYTES)
    return host


sent, received = (MPI.buffer.fromaddress(device.device_allocate(BYTES), BYTES) for _ in range(2))
own = values(comm.rank)
device.device_copy(sent.address, own.buffer_info()[0], BYTES)

MPI.Request.Waitall([comm.Irecv([received, MPI.DOUBLE]), comm.Isend([sent, MPI.DOUBLE], other)])
assert download(received) == values(other)
comm.Allreduce([sent, MPI.DOUBLE], [received, MPI.DOUBLE])
assert list(download(received)) == [2 * i + 1 for i in range(COUNT)]
print("correct")
