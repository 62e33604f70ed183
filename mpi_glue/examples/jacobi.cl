// Sets each cell inside the border to the mean of its four neighbours.
kernel void relax(global const float* from, global float* to, int height, int width) {
  const int at = get_global_id(0);
  const int row = at / width;
  const int column = at % width;
  if (row == 0 || row >= height - 1 || column == 0 || column == width - 1) return;
  to[at] = 0.25f * (from[at - 1] + from[at + 1] + from[at - width] + from[at + width]);
}
