#include "warpfit.h"

static inline long long wf_min_i64(long long a, long long b) { return b < a ? b : a; }

enum { WF_signs_kernel };

static wf_status wf_host_of_main(
    wf_call *wf_this,
    int *x,
    long long x_len,
    long long x_stride,
    int *out,
    long long out_len,
    long long out_stride) {
  int *reply = wf_take_mailbox(wf_this);
  long long grid_x = 1LL;
  WF_TRY(wf_launch(wf_this, WF_signs_kernel, (wf_dim3){grid_x, 1LL, 1LL}, (wf_dim3){256LL, 1LL, 1LL}, 0LL,
      (void *[]){&(void *){x}, &(int){(int)wf_min_i64(1LL, x_len)}, &(void *){reply}}));
  int reply_value;
  WF_TRY(wf_this->device->read(wf_this, &reply_value, &reply[0LL], sizeof reply_value));
  wf_this->results[0].i = reply_value;
  return WF_OK;
}

static wf_status wf_workspace_of_main(
    wf_call *wf_this,
    int *x,
    long long x_len,
    long long x_stride,
    int *out,
    long long out_len,
    long long out_stride) {
  int *reply = wf_take_mailbox(wf_this);
  return WF_OK;
}

wf_status wf_run(wf_call *call, const wf_value *args) {
  return wf_host_of_main(call, args[0].p, args[1].i, args[2].i, args[3].p, args[4].i, args[5].i);
}

wf_status wf_measure(wf_call *call, const wf_value *args) {
  return wf_workspace_of_main(call, args[0].p, args[1].i, args[2].i, args[3].p, args[4].i, args[5].i);
}
