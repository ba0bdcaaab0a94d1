// The GPU as a device, through the runtime's own calls.

enum { WF_KERNELS = sizeof wf_kernels / sizeof *wf_kernels };

// What each thread has learnt of the device that it last used.
static thread_local struct { bool known; int ordinal, sm_count; wf_kernel kernels[WF_KERNELS]; } wf_gpu;

static wf_status wf_checked(wf_call *call, cudaError_t error) {
  return error == cudaSuccess ? WF_OK : wf_fail(call, WF_TARGET, "%s", cudaGetErrorString(error));
}
#define WF_GPU(attempt) WF_TRY(wf_checked(call, attempt))

static wf_status wf_prepare(wf_call *call, wf_kernel *kernel) {
  const void *function = kernel->handle;
#ifdef __CUDACC__  // a kernel has to ask for more than 48 KiB of shared memory
  int most = 0;
  cudaFuncAttributes has;
  WF_GPU(cudaDeviceGetAttribute(&most, cudaDevAttrMaxSharedMemoryPerBlockOptin, wf_gpu.ordinal));
  WF_GPU(cudaFuncGetAttributes(&has, function));
  if (most > 48 << 10)
    WF_GPU(cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize, most - (int)has.sharedSizeBytes));
#endif
  WF_GPU(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&kernel->resident, function, kernel->threads, 0));
  kernel->resident *= wf_gpu.sm_count;
  return WF_OK;
}

static wf_status wf_enter(wf_call *call) {
  int ordinal;
  WF_GPU(cudaGetDevice(&ordinal));
  call->kernels = wf_gpu.kernels;
  if (wf_gpu.known && wf_gpu.ordinal == ordinal) return WF_OK;
  wf_gpu.known = false, wf_gpu.ordinal = ordinal;
  WF_GPU(cudaDeviceGetAttribute(&wf_gpu.sm_count, cudaDevAttrMultiProcessorCount, ordinal));
  memcpy(wf_gpu.kernels, wf_kernels, sizeof wf_kernels);
  for (wf_kernel &kernel : wf_gpu.kernels)
    if (kernel.handle) WF_TRY(wf_prepare(call, &kernel));
  wf_gpu.known = true;
  return WF_OK;
}

static int wf_count_resident(wf_call *, const wf_kernel *kernel, long long shared) {
  if (!shared) return kernel->resident;
  int per_sm = 0;
  (void)cudaOccupancyMaxActiveBlocksPerMultiprocessor(&per_sm, (const void *)kernel->handle, kernel->threads, shared);
  return per_sm * wf_gpu.sm_count;
}

static wf_status wf_clear(wf_call *call, void *memory, long long bytes) {
  return wf_checked(call, cudaMemsetAsync(memory, 0, bytes, (cudaStream_t)call->stream));
}

static wf_status wf_read(wf_call *call, void *to_host, const void *memory, long long bytes) {
  WF_GPU(cudaMemcpyAsync(to_host, memory, bytes, cudaMemcpyDeviceToHost, (cudaStream_t)call->stream));
  return wf_checked(call, cudaStreamSynchronize((cudaStream_t)call->stream));
}

template <typename... Arguments>
static wf_status wf_launch(wf_call *call, int number, dim3 grid, dim3 block, long long shared, Arguments... arguments) {
  if (!grid.x || !grid.y || !grid.z) return WF_OK;
  const void *function = wf_kernels[number].handle;
  void *addresses[] = {&arguments...};
  return wf_checked(call, wf_kernels[number].cooperative
      ? cudaLaunchCooperativeKernel(function, grid, block, addresses, shared, (cudaStream_t)call->stream)
      : cudaLaunchKernel(function, grid, block, addresses, shared, (cudaStream_t)call->stream));
}

static void wf_begin(wf_call *call, void *stream) {
  static const wf_device gpu = {wf_enter, 0, 0, wf_count_resident, 0, 0, wf_clear, wf_read, 0, 0};
  wf_start(call, &gpu, stream);
}
