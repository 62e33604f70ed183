kernel void waits(void) { barrier(CLK_GLOBAL_MEM_FENCE); }
