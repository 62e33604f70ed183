// Moves data between elements of a flattened datatype and their packed form. A work item does one
// unit of the packed form; there is a kernel for each width of unit. All distances are in bytes.

// Where a packed byte lies, from the first element's address.
//
// With a `run_length`, runs are equally long and `stride` apart, and the table is not read.
// Otherwise it holds two numbers for each run: its start in the packed element, and its offset.
static long locate(ulong packed_at, global const long* table, ulong runs, ulong run_length,
                   long stride, ulong element_size, long extent) {
  const ulong element = packed_at / element_size;
  const ulong within = packed_at - element * element_size;
  const long base = (long)element * extent;
  if (run_length != 0) {
    const ulong run = within / run_length;
    return base + (long)run * stride + (long)(within - run * run_length);
  }
  ulong low = 0;
  for (ulong high = runs; high - low > 1;) {
    const ulong middle = (low + high) / 2;
    if ((ulong)table[2 * middle] <= within)
      low = middle;
    else
      high = middle;
  }
  return base + table[2 * low + 1] + ((long)within - table[2 * low]);
}

#define MOVE_KERNEL(name, Unit)                                                             \
  kernel void name(global Unit* packed, global uchar* elements, ulong units, uint unpack,   \
                   global const long* table, ulong runs, ulong run_length, long stride,     \
                   ulong element_size, long extent) {                                       \
    for (ulong at = get_global_id(0); at < units; at += get_global_size(0)) {               \
      const long offset =                                                                   \
          locate(at * sizeof(Unit), table, runs, run_length, stride, element_size, extent); \
      global Unit* place = (global Unit*)(elements + offset);                               \
      if (unpack)                                                                           \
        *place = packed[at];                                                                \
      else                                                                                  \
        packed[at] = *place;                                                                \
    }                                                                                       \
  }

MOVE_KERNEL(move_1, uchar)
MOVE_KERNEL(move_2, ushort)
MOVE_KERNEL(move_4, uint)
MOVE_KERNEL(move_8, ulong)
MOVE_KERNEL(move_16, uint4)
