// The memory half of a device whose memory is the host's.
#include <stdlib.h>
#include <string.h>

#include "warpfit.h"

// In small pages: scratch is sized for the worst case, and a usual call touches little of it.
static wf_status allocate(wf_call *call, long long bytes, void **memory) {
  return posix_memalign(memory, WF_SCRATCH_ALIGNMENT, bytes) ? wf_out_of(call, "memory", bytes) : WF_OK;
}

static void release(wf_call *call, void *memory) { free(memory); }

static wf_status clear(wf_call *call, void *memory, long long bytes) {
  memset(memory, 0, bytes);
  return WF_OK;
}

static wf_status copy(wf_call *call, void *to, const void *from, long long bytes) {
  memcpy(to, from, bytes);
  return WF_OK;
}
