// One compiled form of a host function.
#include <stdint.h>

#include "warpfit.h"

typedef wf_status host_function(wf_call *, const wf_value *);

// It mirrors ffi.py.
typedef struct variant {
  const struct variant *next;
  const void *key;
  host_function *measure, *run;
  const wf_device *device;
  const wf_kernel *kernels;
  uint64_t written;    // a bit for each argument
  const char *layout;  // of the results, for Python's `struct`
  int result_count;
  enum { IN_PLACE, COPIED, DRY_RUN } mode;
} variant;
