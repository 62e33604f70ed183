! Two ranks swap the odd elements of device arrays, then sum them. FORM is the binding:
! 77 for mpif.h, 90 for the mpi module, 2008 for mpi_f08.
program exchange
  use iso_c_binding
#if FORM == 2008
  use mpi_f08
#define HANDLE(kind) type(kind)
#elif FORM == 90
  use mpi
#endif
  implicit none
#if FORM == 77
  include 'mpif.h'
#endif
#if FORM != 2008
#define HANDLE(kind) integer
#endif
  interface
    type(c_ptr) function device_allocate(bytes) bind(c)
      import
      integer(c_size_t), value :: bytes
    end function
    subroutine device_copy(to, from, bytes) bind(c)
      import
      type(c_ptr), value :: to, from
      integer(c_size_t), value :: bytes
    end subroutine
  end interface

  integer, parameter :: n = 20000
  integer(c_size_t), parameter :: bytes = 8 * n
  double precision, target :: host(n)
  double precision, pointer, contiguous, asynchronous :: out(:), in(:)
  HANDLE(MPI_Datatype) :: odd
  HANDLE(MPI_Request) :: requests(2)
  HANDLE(MPI_Comm) :: node
  integer :: rank, ranks, i, error

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, node, error)
  call MPI_Comm_size(node, ranks, error)
  if (ranks /= 2) error stop 'the node communicator lacks a rank'

  call c_f_pointer(device_allocate(bytes), out, [n])
  call c_f_pointer(device_allocate(bytes), in, [n])
  host = [(i + n * rank, i = 1, n)]
  call device_copy(c_loc(out), c_loc(host), bytes)
  call device_copy(c_loc(in), c_loc(host), bytes)

  call MPI_Type_vector(n / 2, 1, 2, MPI_DOUBLE_PRECISION, odd, error)
  call MPI_Type_commit(odd, error)
  call MPI_Recv_init(in, 1, odd, MPI_ANY_SOURCE, 0, node, requests(1), error)
  call MPI_Start(requests(1), error)
  call MPI_Isend(out, 1, odd, 1 - rank, 0, node, requests(2), error)
  call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, error)
  call MPI_Request_free(requests(1), error)
  call MPI_Type_free(odd, error)
  call device_copy(c_loc(host), c_loc(in), bytes)
  if (any(host /= [(i + n * merge(1 - rank, rank, mod(i, 2) == 1), i = 1, n)])) error stop 'swap'

  call MPI_Allreduce(out, in, n, MPI_DOUBLE_PRECISION, MPI_SUM, node, error)
  call device_copy(c_loc(host), c_loc(in), bytes)
  if (any(host /= [(2 * i + n, i = 1, n)])) error stop 'sum'
  call MPI_Comm_free(node, error)
  call MPI_Finalize(error)
  print '(a)', 'correct'
end program
