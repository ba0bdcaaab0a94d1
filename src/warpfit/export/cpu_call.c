static void wf_begin(wf_call *call, void *stream) {
  wf_start(call, &wf_cpu_device, stream);
  call->kernels = wf_kernels;
}
