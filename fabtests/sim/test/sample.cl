// Four lanes to a work item, with a conversion that comes back from SPIR-V as a built-in.
kernel void widen(global int4* to, global const char4* from, ulong count, int bias) {
  for (ulong at = get_global_id(0); at < count; at += get_global_size(0))
    to[at] = convert_int4(from[at]) + bias;
}
