// A module that the product does not know. It takes a scalar, an unused argument and a vector.
kernel void shuffle(global uint* to, global const uint* from, ulong step, int unused, uint4 added) {
  const size_t item = get_global_id(0);
  to[item] = from[item * step % get_global_size(0)] + added.x + 2 * added.w;
}
