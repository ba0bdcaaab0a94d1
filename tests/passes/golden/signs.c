#include "threads.h"

static inline long long wf_min_i64(long long a, long long b) { return b < a ? b : a; }

static inline void signs_kernel_thread(
    const wf_block *wf_here,
    wf_dim3 blockIdx,
    wf_dim3 blockDim,
    wf_dim3 gridDim,
    wf_dim3 threadIdx,
    const float *restrict x,
    long long x_len,
    float *restrict out) {
  long long i_chunk = (x_len + ((long long)gridDim.x - 1)) / (long long)gridDim.x;
  long long i_start = (long long)blockIdx.x * i_chunk;
  long long i_stop = wf_min_i64(i_start + i_chunk, x_len);
  for (long long i = i_start; i < i_stop; i++) {
    float value = x[i];
    long long sign_result;
    if (value < 0.0f) {
      sign_result = -1LL;
    } else {
      sign_result = 1LL;
    }
    out[i] = (float)sign_result;
  }
}

static void signs_kernel_block(const wf_block *wf_here) {
  const wf_dim3 blockIdx = wf_here->idx, blockDim = wf_here->dim, gridDim = wf_here->grid;
  const float *x = *(float **)wf_here->args[0];
  long long x_len = *(long long *)wf_here->args[1];
  float *out = *(float **)wf_here->args[2];
  for (int wf_z = 0; wf_z < 1; wf_z++)
  for (int wf_y = 0; wf_y < 1; wf_y++)
  for (int wf_x = 0; wf_x < 1; wf_x++)
    signs_kernel_thread(wf_here, blockIdx, blockDim, gridDim, (wf_dim3){wf_x, wf_y, wf_z}, x, x_len, out);
}

const wf_cpu_kernel signs_kernel = {.run_block = signs_kernel_block};
