// The kernel that process_ops.c launches: it sets each word to `first` plus its index.
kernel void fill(global uint* words, uint first) {
  words[get_global_id(0)] = first + (uint)get_global_id(0);
}
