// An OpenCL device. It has buffers rather than addresses, so a pointer here is a slot in the call's list of
// buffers, above an offset.
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "warpfit.h"

enum { SLOT_SHIFT = 48, MAX_BUFFERS = 66 };  // the first as in opencl.py
enum { CL_MEM_OBJECT_ALLOCATION_FAILURE = -4, CL_OUT_OF_HOST_MEMORY = -6, CL_INVALID_BUFFER_SIZE = -61 };
enum { CL_MEM_READ_WRITE = 1, CL_MEM_COPY_HOST_PTR = 32 };
#define START (1LL << (SLOT_SHIFT - 1))  // an empty view may lie before its buffer
#define MOST_SPARE_BYTES (256LL << 20)

typedef void *handle;

// These two mirror opencl.py. A call on pyopencl's arrays brings the first as its stream.
typedef struct { handle queue; long long count; handle buffers[MAX_BUFFERS]; } buffer_list;
typedef struct { handle kernel; const char *parameters; } entry;

typedef struct {
  wf_device table;
  handle context, queue;
  // Making a buffer can take longer than a whole call, so the last one waits for its queue's next call.
  struct { handle buffer, queue; long long bytes; } spare;
} device;

static struct {
  int (*clSetKernelArg)(handle, unsigned, size_t, const void *);
  int (*clEnqueueNDRangeKernel)(handle, handle, unsigned, const size_t *, const size_t *, const size_t *, unsigned, void *, void *);
  handle (*clCreateBuffer)(handle, uint64_t, size_t, void *, int *);
  int (*clReleaseMemObject)(handle);
  int (*clRetainCommandQueue)(handle), (*clReleaseCommandQueue)(handle), (*clFlush)(handle), (*clFinish)(handle);
  int (*clEnqueueFillBuffer)(handle, handle, const void *, size_t, size_t, size_t, unsigned, void *, void *);
  int (*clEnqueueReadBuffer)(handle, handle, unsigned, size_t, size_t, void *, unsigned, void *, void *);
  int (*clEnqueueWriteBuffer)(handle, handle, unsigned, size_t, size_t, const void *, unsigned, void *, void *);
} cl;

static _Thread_local buffer_list mine;
static _Thread_local long long sizes[MAX_BUFFERS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;  // over the spares, and a kernel's arguments until its launch

static device *device_of(const wf_call *call) { return (device *)call->device; }
static int slot_of(const void *pointer) { return ((uintptr_t)pointer >> SLOT_SHIFT) - 1; }
static handle buffer_of(const void *pointer) { return slot_of(pointer) < 0 ? 0 : mine.buffers[slot_of(pointer)]; }
static long long offset_of(const void *pointer) { return (long long)((uintptr_t)pointer % (2 * START)) - START; }

static wf_status checked(wf_call *call, const char *action, int error) {
  if (!error) return WF_OK;
  if (error == CL_MEM_OBJECT_ALLOCATION_FAILURE || error == CL_OUT_OF_HOST_MEMORY || error == CL_INVALID_BUFFER_SIZE)
    return wf_fail(call, WF_MEMORY, "out of memory on the OpenCL device, in %s; free some, or split the work", action);
  return wf_fail(call, WF_TARGET, "%s failed with OpenCL's error %d; an earlier kernel may be at fault, "
                 "which wf.target(\"sim\") would show", action, error);
}

static wf_status enter(wf_call *call) {
  const buffer_list *given = call->stream;
  mine.queue = given ? given->queue : device_of(call)->queue, mine.count = given ? given->count : 0;
  if (given) memcpy(mine.buffers, given->buffers, given->count * sizeof(handle));
  return WF_OK;
}

static void leave(wf_call *call) { cl.clFlush(mine.queue); }

static int enqueue(const entry *kernel, wf_dim3 grid, wf_dim3 block, long long shared, void **args, handle failed) {
  int error = 0, place = 0;
#define PASS(bytes, value) (error = error ? error : cl.clSetKernelArg(kernel->kernel, place++, bytes, value))
  for (const char *kind = kernel->parameters; *kind; kind++) {
    if (*kind == 'p') {
      void *pointer = *(void **)*args++;
      PASS(sizeof(handle), &(handle){buffer_of(pointer)}), PASS(8, &(long long){pointer ? offset_of(pointer) : 0});
    }
    else if (*kind == 'b') PASS(4, &block.x), PASS(4, &block.y);
    else if (*kind == 's') PASS(shared ? shared : 16, 0);
    else if (*kind == 'a') PASS(sizeof failed, &failed);
    else PASS(*kind - '0', *args++);
  }
  size_t threads = block.x * block.y * block.z, items[] = {grid.x * threads, grid.y, grid.z};
  return error ? error : cl.clEnqueueNDRangeKernel(mine.queue, kernel->kernel, 3, 0, items, (size_t[]){threads, 1, 1}, 0, 0, 0);
}

// OpenCL cannot trap, so a kernel with an assertion raises a flag, and its launch waits to read that.
static wf_status launch(wf_call *call, const wf_kernel *kernel, wf_dim3 grid, wf_dim3 block, long long shared, void **args) {
  int error = 0, failed = 0;
  handle flag = !strchr(((const entry *)kernel->handle)->parameters, 'a') ? 0
      : cl.clCreateBuffer(device_of(call)->context, CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR, sizeof failed, &failed, &error);
  pthread_mutex_lock(&lock);
  if (!error) error = enqueue(kernel->handle, grid, block, shared, args, flag);
  pthread_mutex_unlock(&lock);
  if (flag && !error) error = cl.clEnqueueReadBuffer(mine.queue, flag, true, 0, sizeof failed, &failed, 0, 0, 0);
  if (flag) cl.clReleaseMemObject(flag);
  static const char *const kinds[] = {"", "out of bounds: ", "out of range: ", "division by zero: "};  // as in errors.py
  if (failed) return wf_fail(call, WF_CHECK, "%sa kernel failed an assertion, whose message it has printed", kinds[failed - 1]);
  return checked(call, "a launch", error);
}

static int resident(wf_call *call, const wf_kernel *kernel, long long shared) { return kernel->resident; }

static wf_status allocate(wf_call *call, long long bytes, void **memory) {
  device *self = device_of(call);
  handle buffer = 0;
  pthread_mutex_lock(&lock);
  if (self->spare.buffer && self->spare.queue == mine.queue && self->spare.bytes >= bytes)
    buffer = self->spare.buffer, bytes = self->spare.bytes, self->spare.buffer = 0;
  pthread_mutex_unlock(&lock);
  int error = 0;
  if (!buffer) buffer = cl.clCreateBuffer(self->context, CL_MEM_READ_WRITE, bytes, 0, &error);
  WF_TRY(checked(call, "an allocation", error));
  sizes[mine.count] = bytes, mine.buffers[mine.count++] = buffer;
  *memory = (void *)((mine.count << SLOT_SHIFT) + START);
  return WF_OK;
}

static void release(wf_call *call, void *memory) {
  device *self = device_of(call);
  handle unwanted = buffer_of(memory);
  long long bytes = sizes[slot_of(memory)];
  pthread_mutex_lock(&lock);
  if (bytes <= MOST_SPARE_BYTES && (!self->spare.buffer || self->spare.queue != mine.queue || self->spare.bytes < bytes)) {
    cl.clRetainCommandQueue(mine.queue);  // or another queue might get its address
    if (self->spare.queue) cl.clReleaseCommandQueue(self->spare.queue);
    unwanted = self->spare.buffer;
    self->spare.buffer = buffer_of(memory), self->spare.queue = mine.queue, self->spare.bytes = bytes;
  }
  pthread_mutex_unlock(&lock);
  if (unwanted) cl.clReleaseMemObject(unwanted);
}

static wf_status clear(wf_call *call, void *memory, long long bytes) {
  return checked(call, "clearing scratch",
                 cl.clEnqueueFillBuffer(mine.queue, buffer_of(memory), &(int){0}, 4, offset_of(memory), bytes, 0, 0, 0));
}

static wf_status read_back(wf_call *call, void *to_host, const void *memory, long long bytes) {
  return checked(call, "a read from the device", !bytes ? cl.clFinish(mine.queue)
      : cl.clEnqueueReadBuffer(mine.queue, buffer_of(memory), true, offset_of(memory), bytes, to_host, 0, 0, 0));
}

static wf_status write_out(wf_call *call, void *memory, const void *from_host, long long bytes) {
  return checked(call, "a copy to the device", !bytes ? 0
      : cl.clEnqueueWriteBuffer(mine.queue, buffer_of(memory), true, offset_of(memory), bytes, from_host, 0, 0, 0));
}

// The functions are those that pyopencl's own `module` uses, since its wheel brings a loader of its own.
const wf_device *wf_open_opencl(const char *module, handle context, handle queue) {
  void *library = dlopen(module, RTLD_NOW);
#define FIND(name) (cl.name = dlsym(library, #name))
  if (!(library && FIND(clSetKernelArg) && FIND(clEnqueueNDRangeKernel) && FIND(clCreateBuffer) &&
        FIND(clReleaseMemObject) && FIND(clRetainCommandQueue) && FIND(clReleaseCommandQueue) && FIND(clFlush) &&
        FIND(clFinish) && FIND(clEnqueueFillBuffer) && FIND(clEnqueueReadBuffer) && FIND(clEnqueueWriteBuffer)))
    return 0;
  device *opened = malloc(sizeof *opened);
  *opened = (device){{enter, leave, launch, resident, allocate, release, clear, read_back, write_out}, context, queue};
  return &opened->table;
}
