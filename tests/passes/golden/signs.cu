extern "C" __global__ void __launch_bounds__(256) signs_kernel(
    const float *__restrict__ x,
    int x_len,
    float *__restrict__ out) {
  for (int i = (int)blockIdx.x * 256 + (int)threadIdx.x; i < x_len; i += (int)gridDim.x * 256) {
    float value = x[i];
    int sign_result;
    if (value < 0.0f) {
      sign_result = -1;
    } else {
      sign_result = 1;
    }
    out[i] = (float)sign_result;
  }
}
