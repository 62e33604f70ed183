// Copies words through the GPU's caches, which a copy engine would go around.
kernel void snapshot(global const uint* from, global uint* to, uint count) {
  const uint at = get_global_id(0);
  if (at < count) to[at] = from[at];
}
