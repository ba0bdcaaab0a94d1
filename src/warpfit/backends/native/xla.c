// The handlers that XLA calls. Shapes and numbers are compiled in, so a call brings only addresses.
#include <stddef.h>

#include "variant.h"
#include "xla/ffi/api/c_api.h"

enum { MAX_ARRAYS = 128 };

// It mirrors xla.py.
typedef struct entry { const struct entry *next; int64_t id, ordinal; const variant *variant; } entry;

static const entry *first;

void wf_xla_publish(entry *added) {
  added->next = first;
  __atomic_store_n(&first, added, __ATOMIC_RELEASE);
}

static wf_status run(wf_call *call, const variant *v, const wf_value *values) {
  v->measure(call, values);
  long long zeroed = call->zeroed.used, bytes = zeroed + call->scratch.used;
  if (!bytes) return v->run(call, values);
  void *memory;
  WF_TRY(call->device->allocate(call, bytes, &memory));
  call->zeroed = (wf_arena){memory}, call->scratch = (wf_arena){(char *)memory + zeroed};
  wf_status status = zeroed ? call->device->clear(call, memory, zeroed) : WF_OK;
  if (!status) status = v->run(call, values);
  call->device->release(call, memory);
  return status;
}

static wf_status serve(wf_call *call, const XLA_FFI_CallFrame *frame, int ordinal) {
  int64_t id = *(int64_t *)((XLA_FFI_Scalar *)frame->attrs.attrs[0])->value, inputs = frame->args.size;
  const entry *e = __atomic_load_n(&first, __ATOMIC_ACQUIRE);
  while (e && (e->id != id || e->ordinal != ordinal)) e = e->next;
  if (!e) return wf_fail(call, WF_TARGET, "this call was traced in another process, or for another device; trace it again");
  if (inputs + frame->rets.size > MAX_ARRAYS) return wf_fail(call, WF_ARGUMENT, "the call has too many arrays; gather some");
  wf_value values[3 * MAX_ARRAYS] = {0};  // each array has an extent and a stride too, which nothing reads
  for (int k = 0; k < inputs + frame->rets.size; k++) {
    const XLA_FFI_Buffer *array = k < inputs ? frame->args.args[k] : frame->rets.rets[k - inputs];
    if ((uintptr_t)(values[3 * k].p = array->data) % 16) return wf_fail(call, WF_ARGUMENT, "an array is not aligned; pass a copy");
  }
  call->device = e->variant->device, call->kernels = e->variant->kernels;
  WF_TRY(call->device->enter(call));
  wf_status status = run(call, e->variant, values);
  call->device->leave(call);
  return status;
}

static XLA_FFI_Error *handle(XLA_FFI_CallFrame *frame, bool on_gpu) {
  if (frame->extension_start && frame->extension_start->type == XLA_FFI_Extension_Metadata) {
    XLA_FFI_Metadata *metadata = ((XLA_FFI_Metadata_Extension *)frame->extension_start)->metadata;
    metadata->api_version = (XLA_FFI_Api_Version){XLA_FFI_Api_Version_STRUCT_SIZE, 0, XLA_FFI_API_MAJOR, XLA_FFI_API_MINOR};
    metadata->traits = 0;
    return 0;
  }
  XLA_FFI_Stream_Get_Args stream = {XLA_FFI_Stream_Get_Args_STRUCT_SIZE, 0, frame->ctx};
  XLA_FFI_DeviceOrdinal_Get_Args device = {XLA_FFI_DeviceOrdinal_Get_Args_STRUCT_SIZE, 0, frame->ctx};
  XLA_FFI_Error *error = on_gpu ? frame->api->XLA_FFI_Stream_Get(&stream) : 0;
  if (error || (on_gpu && (error = frame->api->XLA_FFI_DeviceOrdinal_Get(&device)))) return error;
  wf_call call = {.stream = stream.stream};
  wf_status status = serve(&call, frame, device.device_ordinal);
  XLA_FFI_Error_Create_Args failure = {XLA_FFI_Error_Create_Args_STRUCT_SIZE, 0, call.message,
                                       status == WF_ARGUMENT ? XLA_FFI_Error_Code_INVALID_ARGUMENT : XLA_FFI_Error_Code_INTERNAL};
  return status ? frame->api->XLA_FFI_Error_Create(&failure) : 0;
}

XLA_FFI_Error *wf_xla_cpu(XLA_FFI_CallFrame *frame) { return handle(frame, false); }
XLA_FFI_Error *wf_xla_cuda(XLA_FFI_CallFrame *frame) { return handle(frame, true); }
