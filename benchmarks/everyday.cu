// The kernels of tests/everyday.py, as a CUDA programmer would write them: dense arrays, and no checks.
#define R __restrict__
#define THREAD(axis) (blockIdx.axis * blockDim.axis + threadIdx.axis)

extern "C" {

__global__ void saxpy(float a, const float *R x, float *R y, int n) {
  int i = THREAD(x);
  if (i < n) y[i] = a * x[i] + y[i];
}

__global__ void tiled_product(const float *R a, const float *R b, float *R out, int rows, int inner, int columns) {
  __shared__ float a_tile[16][16], b_tile[16][16];
  int tx = threadIdx.x, ty = threadIdx.y, row = THREAD(y), column = THREAD(x);
  float total = 0;
  for (int start = 0; start < inner; start += 16) {
    a_tile[ty][tx] = row < rows && start + tx < inner ? a[row * inner + start + tx] : 0;
    b_tile[ty][tx] = start + ty < inner && column < columns ? b[(start + ty) * columns + column] : 0;
    __syncthreads();
    for (int k = 0; k < 16; k++) total += a_tile[ty][k] * b_tile[k][tx];
    __syncthreads();
  }
  if (row < rows && column < columns) out[row * columns + column] = total;
}

__global__ void n_body(const float3 *R position, const float *R mass, float3 *R out, int n) {
  int i = THREAD(x);
  if (i >= n) return;
  float3 me = position[i], sum = {0, 0, 0};
  for (int j = 0; j < n; j++) {
    float dx = position[j].x - me.x, dy = position[j].y - me.y, dz = position[j].z - me.z;
    float inverse = rsqrtf(dx * dx + dy * dy + dz * dz + 0.01f), pull = mass[j] * inverse * inverse * inverse;
    sum.x += dx * pull, sum.y += dy * pull, sum.z += dz * pull;
  }
  out[i] = sum;
}

__global__ void stencil(const float *R image, float *R out, int height, int width) {
  int i = THREAD(y), j = THREAD(x), stride = width + 2;
  if (i >= height || j >= width) return;
  const float *centre = image + (i + 1) * stride + j + 1;
  out[i * width + j] = 0.25f * (centre[-stride] + centre[stride] + centre[-1] + centre[1]) - *centre;
}

__global__ void mandelbrot(const float *R real, const float *R imaginary, int limit, int *R out, int height, int width) {
  int i = THREAD(y), j = THREAD(x), steps = 0;
  if (i >= height || j >= width) return;
  for (float x = real[j], y = imaginary[i]; steps < limit && x * x + y * y < 4; steps++) {
    float next = x * x - y * y + real[j];
    y = 2 * x * y + imaginary[i], x = next;
  }
  out[i * width + j] = steps;
}

__global__ void sparse_product(const int *R starts, const int *R columns, const float *R values, const float *R x,
                               float *R out, int rows) {
  int row = THREAD(x);
  if (row >= rows) return;
  float total = 0;
  for (int k = starts[row]; k < starts[row + 1]; k++) total += values[k] * x[columns[k]];
  out[row] = total;
}

__global__ void histogram(const int *R labels, int *R out, int n) {
  int i = THREAD(x);
  if (i < n) atomicAdd(out + labels[i], 1);
}

}
