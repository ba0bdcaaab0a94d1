extern "C" __global__ void __launch_bounds__(32) rotate_kernel(
    const float *__restrict__ x,
    float *out,
    int out_len) {
  __shared__ __align__(16) float staged[32];
  int t = (int)threadIdx.x;
  for (int turn = 0; turn < out_len; turn++) {
    staged[t] = x[turn];
    __syncthreads();
    out[turn] = staged[(t + 1) & 31];
  }
}
