// What a compiled host function sees of the world: one call, and the device that serves it.
#ifndef WARPFIT_H
#define WARPFIT_H

#include <stdarg.h>
#include <stdbool.h>

typedef enum { WF_OK, WF_CHECK, WF_ARGUMENT, WF_FIT, WF_TARGET, WF_MEMORY, WF_INTERRUPTED } wf_status;

enum { WF_MAX_RESULTS = 16, WF_MAX_RESIDENT_BLOCKS = 1 << 16, WF_SCRATCH_ALIGNMENT = 256, WF_MAILBOX_BYTES = 256 };

typedef struct { int x, y, z; } wf_dim3;
typedef union { long long i; double f; void *p; } wf_value;

typedef struct {
  void *handle;  // whatever the device launches
  int threads;
  int resident;  // blocks that run at once, given no dynamic shared memory
  bool cooperative;
} wf_kernel;

typedef struct wf_call wf_call;

// All that a back end supplies at run time. Everything is ordered on the call's stream; only `read` waits.
typedef struct {
  wf_status (*enter)(wf_call *);
  void (*leave)(wf_call *);
  wf_status (*launch)(wf_call *, const wf_kernel *, wf_dim3 grid, wf_dim3 block, long long shared, void **args);
  int (*resident)(wf_call *, const wf_kernel *, long long shared);
  wf_status (*allocate)(wf_call *, long long bytes, void **memory);
  void (*release)(wf_call *, void *memory);
  wf_status (*clear)(wf_call *, void *memory, long long bytes);
  wf_status (*read)(wf_call *, void *to_host, const void *memory, long long bytes);
  wf_status (*write)(wf_call *, void *memory, const void *from_host, long long bytes);
  void *(*lend_mailbox)(wf_call *);  // host memory that kernels can write, until `leave`; it or its result may be null
} wf_device;

// Part of the workspace. With no base it only counts, which is how the workspace is measured.
typedef struct { char *base; long long used, next; } wf_arena;  // `used` is the most so far

struct wf_call {
  const wf_device *device;
  const wf_kernel *kernels;
  void *stream;
  wf_arena zeroed, scratch;  // apart, so that one fill clears every zeroed array
  void *mailbox;
  wf_value results[WF_MAX_RESULTS];
  bool is_dry_run;  // the arguments are only examples
  int status;
  char message[2048];
};

#define WF_TRY(attempt) do { wf_status wf_outcome = (attempt); if (wf_outcome) return wf_outcome; } while (0)

#ifndef __cplusplus
double strtod(const char *text, char **end);  // for wf_repr, since a jump out of sscanf crashes
#endif

#ifdef __cplusplus
extern "C"
#endif
__PTRDIFF_TYPE__ write(int descriptor, const void *text, __SIZE_TYPE__ bytes);

// Unbuffered, so that nothing is lost or out of order beside the caller's own output. Ctrl-C jumps out of a
// kernel, so it must hold no lock, as dprintf and malloc would.
__attribute__((cold, unused))
static void wf_print_to(int descriptor, const char *format, ...) {
  va_list values;
  va_start(values, format);
  int left = __builtin_vsnprintf(0, 0, format, values);
  va_end(values);
  if (left <= 0) return;
  char *text = (char *)__builtin_alloca(left + 1u);
  va_start(values, format);
  __builtin_vsnprintf(text, left + 1u, format, values);
  va_end(values);
  for (int written; left && (written = (int)write(descriptor, text, left)) > 0;) text += written, left -= written;
}
#define wf_print(...) wf_print_to(1, __VA_ARGS__)

// Threads may fail together; the first one's message is kept.
__attribute__((format(printf, 3, 4), cold, unused))
static wf_status wf_fail(wf_call *call, wf_status status, const char *format, ...) {
  int none = WF_OK;
  if (__atomic_compare_exchange_n(&call->status, &none, status, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
    va_list values;
    va_start(values, format);
    __builtin_vsnprintf(call->message, sizeof call->message, format, values);
    va_end(values);
#ifdef WARPFIT_EXPLAIN
    wf_print_to(2, "warpfit: %s\n", call->message);
#endif
  }
  return status;
}

static inline wf_status wf_out_of(wf_call *call, const char *memory, long long bytes) {
  return wf_fail(call, WF_MEMORY, "out of %s: this call needs %lld bytes; free some, or split the work", memory, bytes);
}

static inline void *wf_take(wf_arena *arena, long long count, int itemsize) {
  const long long absurd = 1LL << 50;  // more than any allocator gives, and far from overflow
  void *start = (void *)((unsigned long long)arena->base + arena->next);
  long long bytes = (count < 0 || count > absurd ? absurd : count) * itemsize;
  arena->next += (bytes + WF_SCRATCH_ALIGNMENT - 1) / WF_SCRATCH_ALIGNMENT * WF_SCRATCH_ALIGNMENT;
  if (arena->next > arena->used) arena->used = arena->next;
  return start;
}

// With all that was taken after it.
static inline void wf_give_back(wf_arena *arena, const void *start) {
  arena->next = (unsigned long long)start - (unsigned long long)arena->base;
}

static inline void *wf_take_mailbox(wf_call *call) {
  if (!call->mailbox && call->device->lend_mailbox) call->mailbox = call->device->lend_mailbox(call);
  return call->mailbox ? call->mailbox : wf_take(&call->scratch, WF_MAILBOX_BYTES, 1);
}

static inline long long wf_resident(wf_call *call, int kernel, long long shared) {
  int blocks = call->device->resident(call, &call->kernels[kernel], shared);
  return blocks < 1 ? 1 : blocks > WF_MAX_RESIDENT_BLOCKS ? WF_MAX_RESIDENT_BLOCKS : blocks;
}

static inline wf_status wf_launch(
    wf_call *call, int kernel, wf_dim3 grid, wf_dim3 block, long long shared, void **args) {
  if (!grid.x || !grid.y || !grid.z) return WF_OK;
  return call->device->launch(call, &call->kernels[kernel], grid, block, shared, args);
}

#endif
