#include "threads.h"

typedef struct {
  wf_thread wf_head;
  long long t;
  long long turn;
} rotate_kernel_frame;

static wf_state rotate_kernel_thread(wf_thread *wf_self) {
  rotate_kernel_frame *wf_my = (rotate_kernel_frame *)wf_self;
  const wf_block *wf_here = wf_self->block;
  const wf_dim3 blockIdx = wf_here->idx, blockDim = wf_here->dim, gridDim = wf_here->grid, threadIdx = wf_self->idx;
  float *x = *(float **)wf_here->args[0];
  float *out = *(float **)wf_here->args[1];
  long long out_len = *(long long *)wf_here->args[2];
  float *staged = (void *)(wf_here->shared + 0);
  switch (wf_self->resume) {
    case 1: goto wf_resume_1;
  }
  wf_my->t = (long long)threadIdx.x;
  for (wf_my->turn = 0LL; wf_my->turn < out_len; wf_my->turn++) {
    staged[wf_my->t] = x[wf_my->turn];
    WF_YIELD(WF_AT_BARRIER, 1);
    out[wf_my->turn] = staged[(wf_my->t + 1) % 32];
  }
  return WF_DONE;
}

const wf_cpu_kernel rotate_kernel = {
  .run_thread = rotate_kernel_thread,
  .frame_bytes = sizeof(rotate_kernel_frame),
  .shared_bytes = 128,
  .warp_size = 32,
  .places = (const char *const[]) {
    "HERE",
    "HERE",
  },
};
