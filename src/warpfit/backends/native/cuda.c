// An NVIDIA GPU as a device: the few driver calls that run for every launch.
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "warpfit.h"

enum { CUDA_ERROR_OUT_OF_MEMORY = 2, CUDA_ERROR_ASSERT = 710, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED = 901 };
enum { CU_MEMHOSTALLOC_DEVICEMAP = 2, CU_DEV_RESOURCE_TYPE_SM = 1, MAILBOXES = 64 };

typedef void *handle;
typedef unsigned long long bytes_t;

typedef struct {
  wf_device table;
  handle context, pool;
  int ordinal, sm_count;
  long long memory_bytes;
  char (*mailboxes)[WF_MAILBOX_BYTES];  // pinned, and at the same address on the GPU
  bool lent[MAILBOXES];
} gpu;

static struct {
  int (*cuGetErrorName)(int, const char **);
  int (*cuCtxGetCurrent)(handle *);
  int (*cuCtxGetDevice)(int *);
  int (*cuCtxSynchronize)(void);
  int (*cuCtxGetDevResource)(handle, void *, int);  // this and the next are null before CUDA 12.4
  int (*cuStreamGetGreenCtx)(handle, handle *);
  int (*cuCtxPushCurrent_v2)(handle);
  int (*cuCtxPopCurrent_v2)(handle *);
  int (*cuLaunchKernel)(handle, int, int, int, int, int, int, unsigned, handle, void **, void **);
  int (*cuLaunchCooperativeKernel)(handle, int, int, int, int, int, int, unsigned, handle, void **);
  int (*cuOccupancyMaxActiveBlocksPerMultiprocessor)(int *, handle, int, bytes_t);
  int (*cuMemAllocFromPoolAsync)(void **, bytes_t, handle, handle);
  int (*cuMemFreeAsync)(void *, handle);
  int (*cuMemAlloc_v2)(void **, bytes_t);
  int (*cuMemFree_v2)(void *);
  int (*cuMemHostAlloc)(void **, bytes_t, unsigned);
  int (*cuMemsetD8Async)(void *, unsigned char, bytes_t, handle);
  int (*cuMemcpyDtoHAsync_v2)(void *, const void *, bytes_t, handle);
  int (*cuMemcpyHtoDAsync_v2)(void *, const void *, bytes_t, handle);
  int (*cuStreamIsCapturing)(handle, int *);
  int (*cuStreamSynchronize)(handle);
} driver;

// How this thread's call stands to the context that its caller had current, and whether it has launched since it waited.
static _Thread_local struct { bool switched, is_foreign, has_launched; int sm_count; } visit;

static gpu *gpu_of(const wf_call *call) { return (gpu *)call->device; }

static wf_status checked(wf_call *call, const char *action, int error) {
  if (!error) return WF_OK;
  const char *name = "an unknown error";
  driver.cuGetErrorName(error, &name);
  if (error == CUDA_ERROR_ASSERT)
    return wf_fail(call, WF_CHECK, "a kernel failed an assertion, whose message it has printed; "
                   "CUDA cannot be used again in this process, so debug it under wf.target(\"sim\")");
  if (error == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)
    return wf_fail(call, WF_TARGET, "something else spoiled this graph capture, such as another thread's use of CUDA "
                   "or the freeing of an old graph; call gc.collect(), and then capture in thread-local mode");
  return wf_fail(call, WF_TARGET, "%s failed with %s; an earlier kernel may be at fault, "
                 "which wf.target(\"sim\") would show", action, name);
}

// A green context is a part of the primary one, with its kernels and memory but only some of its SMs.
static bool stays_in_green(handle current) {
  handle green = 0;
  if (!driver.cuStreamGetGreenCtx || driver.cuStreamGetGreenCtx(0, &green) || !green) return false;
  struct { int type; char padding[92]; int sm_count; char rest[412]; } __attribute__((aligned(8))) resource = {0};
  if (!driver.cuCtxGetDevResource(current, &resource, CU_DEV_RESOURCE_TYPE_SM)) visit.sm_count = resource.sm_count;
  return true;
}

static wf_status enter(wf_call *call) {
  handle current = 0;
  driver.cuCtxGetCurrent(&current);
  visit.switched = visit.is_foreign = visit.has_launched = false, visit.sm_count = gpu_of(call)->sm_count;
  if (current == gpu_of(call)->context) return WF_OK;
  int ordinal;
  if (current && !driver.cuCtxGetDevice(&ordinal) && ordinal == gpu_of(call)->ordinal) {
    if (stays_in_green(current)) return WF_OK;
    // Any other context has neither our kernels nor streams in common with ours, so the two take turns.
    WF_TRY(checked(call, "waiting for the current context", driver.cuCtxSynchronize()));
    visit.is_foreign = true, call->stream = 0;
  }
  visit.switched = true;
  if (!driver.cuCtxPushCurrent_v2(gpu_of(call)->context)) return WF_OK;
  return wf_fail(call, WF_TARGET, "cannot use the GPU's context; CUDA does not survive fork, so spawn workers instead");
}

static void leave(wf_call *call) {
  handle ours;
  if (visit.is_foreign) driver.cuStreamSynchronize(call->stream);
  if (visit.switched) driver.cuCtxPopCurrent_v2(&ours);
  // After a failure, a kernel that was not waited for may yet write to the mailbox, so it stays lent.
  if (call->mailbox && !(call->status && visit.has_launched))
    __atomic_clear(&gpu_of(call)->lent[((char *)call->mailbox - *gpu_of(call)->mailboxes) / WF_MAILBOX_BYTES], __ATOMIC_RELEASE);
}

static void *lend_mailbox(wf_call *call) {
  for (int k = 0; gpu_of(call)->mailboxes && k < MAILBOXES; k++)
    if (!__atomic_test_and_set(&gpu_of(call)->lent[k], __ATOMIC_ACQUIRE)) return gpu_of(call)->mailboxes[k];
  return 0;
}

static wf_status launch(wf_call *call, const wf_kernel *k, wf_dim3 g, wf_dim3 b, long long shared, void **args) {
  WF_TRY(checked(call, "a launch", k->cooperative
      ? driver.cuLaunchCooperativeKernel(k->handle, g.x, g.y, g.z, b.x, b.y, b.z, shared, call->stream, args)
      : driver.cuLaunchKernel(k->handle, g.x, g.y, g.z, b.x, b.y, b.z, shared, call->stream, args, 0)));
  visit.has_launched = true;
  return WF_OK;
}

static int resident(wf_call *call, const wf_kernel *kernel, long long shared) {
  if (!shared) return kernel->resident / gpu_of(call)->sm_count * visit.sm_count;
  int per_sm = 0;
  driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(&per_sm, kernel->handle, kernel->threads, shared);
  return per_sm * visit.sm_count;
}

static wf_status allocate(wf_call *call, long long bytes, void **memory) {
  handle pool = gpu_of(call)->pool;
  // A pool might take all that is free, from other processes too, before it gave up on the impossible.
  int error = bytes > gpu_of(call)->memory_bytes ? CUDA_ERROR_OUT_OF_MEMORY
      : pool ? driver.cuMemAllocFromPoolAsync(memory, bytes, pool, call->stream) : driver.cuMemAlloc_v2(memory, bytes);
  return error == CUDA_ERROR_OUT_OF_MEMORY ? wf_out_of(call, "GPU memory", bytes) : checked(call, "an allocation", error);
}

static void release(wf_call *call, void *memory) {
  if (gpu_of(call)->pool) driver.cuMemFreeAsync(memory, call->stream);
  else driver.cuStreamSynchronize(call->stream), driver.cuMemFree_v2(memory);
}

static wf_status clear(wf_call *call, void *memory, long long bytes) {
  return checked(call, "clearing scratch", driver.cuMemsetD8Async(memory, 0, bytes, call->stream));
}

static wf_status read_back(wf_call *call, void *to_host, const void *memory, long long bytes) {
  int capturing = 0;
  driver.cuStreamIsCapturing(call->stream, &capturing);
  if (capturing)
    return wf_fail(call, WF_TARGET, "this call reads a value from the GPU, which means waiting, and a CUDA graph "
                   "that is being captured cannot wait; call it outside the graph, or leave the value in an array");
  bool mailed = call->mailbox && (bytes_t)memory - (bytes_t)call->mailbox < WF_MAILBOX_BYTES;
  if (bytes && !mailed)
    WF_TRY(checked(call, "a read from the GPU", driver.cuMemcpyDtoHAsync_v2(to_host, memory, bytes, call->stream)));
  WF_TRY(checked(call, "waiting for the GPU", driver.cuStreamSynchronize(call->stream)));
  visit.has_launched = false;
  if (mailed) memcpy(to_host, memory, bytes);
  return WF_OK;
}

static wf_status write_out(wf_call *call, void *memory, const void *from_host, long long bytes) {
  return checked(call, "a copy to the GPU", driver.cuMemcpyHtoDAsync_v2(memory, from_host, bytes, call->stream));
}

// Null if the driver lacks a function. `pool` is null on chips that have no memory pools.
const wf_device *wf_open_cuda(handle context, handle pool, int sm_count, long long memory_bytes) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
#define FIND(name) (driver.name = dlsym(library, #name))
  if (!(library && FIND(cuGetErrorName) && FIND(cuCtxGetCurrent) && FIND(cuCtxGetDevice) &&
        FIND(cuCtxSynchronize) && FIND(cuCtxPushCurrent_v2) &&
        FIND(cuCtxPopCurrent_v2) && FIND(cuLaunchKernel) && FIND(cuLaunchCooperativeKernel) &&
        FIND(cuOccupancyMaxActiveBlocksPerMultiprocessor) && FIND(cuMemAllocFromPoolAsync) && FIND(cuMemFreeAsync) &&
        FIND(cuMemAlloc_v2) && FIND(cuMemFree_v2) && FIND(cuMemHostAlloc) && FIND(cuMemsetD8Async) &&
        FIND(cuMemcpyDtoHAsync_v2) && FIND(cuMemcpyHtoDAsync_v2) && FIND(cuStreamIsCapturing) && FIND(cuStreamSynchronize)))
    return 0;
  FIND(cuStreamGetGreenCtx), FIND(cuCtxGetDevResource);
  int ordinal = 0;
  driver.cuCtxGetDevice(&ordinal);
  gpu *device = malloc(sizeof *device);
  *device = (gpu){{enter, leave, launch, resident, allocate, release, clear, read_back, write_out, lend_mailbox},
                  context, pool, ordinal, sm_count, memory_bytes};
  if (driver.cuMemHostAlloc((void **)&device->mailboxes, MAILBOXES * WF_MAILBOX_BYTES, CU_MEMHOSTALLOC_DEVICEMAP))
    device->mailboxes = 0;
  return &device->table;
}
