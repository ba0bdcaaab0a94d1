// The memory half of a device whose memory is the host's.
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "warpfit.h"

static wf_status allocate(wf_call *call, long long bytes, void **memory) {
  const long long page = 4096, large = 1 << 22;
  if (posix_memalign(memory, bytes < large ? WF_SCRATCH_ALIGNMENT : page, bytes))
    return wf_fail(call, WF_MEMORY, "out of memory: this call needs %lld bytes; free some, or split the work", bytes);
#ifdef MADV_HUGEPAGE
  if (bytes >= large) madvise(*memory, bytes, MADV_HUGEPAGE);  // faults on small pages outlast most kernels
#endif
  return WF_OK;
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
