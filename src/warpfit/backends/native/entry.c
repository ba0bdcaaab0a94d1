// The one function that Python calls: it finds the variant for the arguments, lends it memory, and runs it.
#include "variant.h"

// It mirrors ffi.py.
typedef struct {
  const variant *first;
  const char *const *names;
} variant_list;

static void ignore(void *context, const char *kind, const char *message) {}

// From PyTorch for a call on its tensors, which keeps its accounts and graphs right.
static wf_status borrow(wf_call *call, const variant *v, const arguments *all, long long bytes, void **memory,
                        DLManagedTensorVersioned **loan) {
  if (!all->has_tensors || all->key.device_type != kDLCUDA || v->mode != IN_PLACE)
    return call->device->allocate(call, bytes, memory);
  int64_t length = bytes;
  DLTensor wanted = {.device = {kDLCUDA, all->key.device_id}, .ndim = 1, .dtype = {kDLUInt, 8, 1}, .shape = &length};
  if (wf_pytorch->allocate(&wanted, loan, 0, ignore)) return wf_out_of(call, "GPU memory", bytes);
  *memory = (char *)(*loan)->tensor.data + (*loan)->tensor.byte_offset;
  return WF_OK;
}

static wf_status run_in_workspace(wf_call *call, const variant *v, const arguments *all) {
  v->measure(call, all->values);
  long long zeroed = call->zeroed.used, bytes = zeroed + call->scratch.used;
  if (!bytes) return v->run(call, all->values);
  void *memory;
  DLManagedTensorVersioned *loan = 0;
  WF_TRY(borrow(call, v, all, bytes, &memory, &loan));
  call->zeroed = (wf_arena){memory}, call->scratch = (wf_arena){(char *)memory + zeroed};
  wf_status status = zeroed ? call->device->clear(call, memory, zeroed) : WF_OK;
  if (!status) status = v->run(call, all->values);
  if (loan) loan->deleter(loan);
  else call->device->release(call, memory);
  return status;
}

static int by_address(const void *a, const void *b) {
  return (((const footprint *)a)->low > ((const footprint *)b)->low) - (((const footprint *)a)->low < ((const footprint *)b)->low);
}

static void copy_elements(char *to, const char *from, const wf_value *shape, const wf_value *strides, int ndim, int itemsize) {
  if (!ndim) memcpy(to, from, itemsize);
  else if (ndim == 1 && strides->i == 1) memcpy(to, from, shape->i * itemsize);
  else
    for (long long k = 0, step = strides->i * itemsize; k < (step ? shape->i : 1); k++)
      copy_elements(to + k * step, from + k * step, shape + 1, strides + 1, ndim - 1, itemsize);
}

// Only the array's own elements come back: what lies between them may be another thread's.
static wf_status copy_back(wf_call *call, const arguments *all, const footprint *a, intptr_t shift) {
  const argument_key *key = &all->key.arguments[a->position];
  const wf_value *shape = a->pointer + 1, *strides = shape + key->ndim;
  long long bytes = a->high - a->low, occupied = key->bits / 8;
  for (int k = 0; k < key->ndim; k++) occupied *= strides[k].i ? shape[k].i : 1;
  if (!bytes || occupied == bytes) return call->device->read(call, a->low, a->low + shift, bytes);
  char *start = (char *)a->pointer->p - shift, *span = malloc(bytes);
  if (!span) return wf_fail(call, WF_MEMORY, "out of memory: copying back needs %lld bytes; pass a dense array", bytes);
  wf_status status = call->device->read(call, span, a->low + shift, bytes);
  if (!status) copy_elements(start, span + (start - a->low), shape, strides, key->ndim, key->bits / 8);
  free(span);
  return status;
}

// Host arrays under a GPU target, from the `first` on. Arrays that overlap share one copy, so they still do.
static wf_status run_on_copies(wf_call *call, const variant *v, arguments *all, int first) {
  if (first == all->array_count) {
    WF_TRY(run_in_workspace(call, v, all));
    return call->device->read(call, 0, 0, 0);  // wait, so that a kernel's failure is this call's
  }
  char *low = all->arrays[first].low, *high = all->arrays[first].high, *memory;
  int end = first + 1;
  for (; end < all->array_count && all->arrays[end].low < high; end++)
    if (all->arrays[end].high > high) high = all->arrays[end].high;
  WF_TRY(call->device->allocate(call, high - low + 16, (void **)&memory));
  intptr_t shift = (intptr_t)memory + (intptr_t)low % 16 - (intptr_t)low;  // as aligned as the original
  for (int k = first; k < end; k++) all->arrays[k].pointer->i += shift;
  wf_status status = call->device->write(call, low + shift, low, high - low);
  if (!status) status = run_on_copies(call, v, all, end);
  for (const footprint *a = all->arrays + first; a < all->arrays + end && !status; a++)
    if (v->written >> a->position & 1) status = copy_back(call, all, a, shift);
  call->device->release(call, memory);
  return status;
}

static wf_status run(wf_call *call, const variant *v, arguments *all, const char *const *names) {
  if (v->written & all->read_only)
    return wf_fail(call, WF_ARGUMENT, "%s is read-only, but a kernel writes to it; pass a copy",
                   names[__builtin_ctzll(v->written & all->read_only)]);
  call->device = v->device, call->kernels = v->kernels, call->mailbox = 0, call->is_dry_run = v->mode == DRY_RUN;
  call->zeroed = call->scratch = (wf_arena){0};
  WF_TRY(call->device->enter(call));
  if (v->mode == COPIED) qsort(all->arrays, all->array_count, sizeof *all->arrays, by_address);
  wf_status status = v->mode == COPIED ? run_on_copies(call, v, all, 0) : run_in_workspace(call, v, all);
  call->device->leave(call);
  return status;
}

static PyObject *reply(char kind, const void *head, size_t head_bytes, const void *tail, size_t tail_bytes) {
  char text[1 + sizeof(((wf_call *)0)->message) + sizeof(variant_key)];
  text[0] = kind;
  memcpy(text + 1, head, head_bytes);
  memcpy(text + 1 + head_bytes, tail, tail_bytes);
  return PyBytes_FromStringAndSize(text, 1 + head_bytes + tail_bytes);
}

static PyObject *singleton(PyObject *object) { return Py_IncRef(object), object; }

// Takes a stream (or None for PyTorch's), and then the arguments. Gives None, one integer, NotImplemented for a NumPy
// array that must be converted first, or bytes that start with 'R' for other results, 'K' for the key of a missing
// variant or 'E' for an error.
static PyObject *enter(PyObject *address, PyObject *const *values, ssize_t count) {
  const variant_list *list = PyLong_AsVoidPtr(address);
  arguments all;
  wf_call call;
  call.status = WF_OK, call.stream = 0;
  int status = read_arguments(&call, list->names, values + 1, count - 1, &all);
  if (status == RAISED) return 0;
  if (status == NEEDS_CONVERTING) return singleton(&_Py_NotImplementedStruct);
  if (!status) {
    const variant *v = __atomic_load_n(&list->first, __ATOMIC_ACQUIRE);
    while (v && memcmp(v->key, &all.key, all.key_bytes)) v = v->next;
    if (!v) return reply('K', &all.key, all.key_bytes, "", 0);
    if (values[0] != &_Py_NoneStruct) call.stream = PyLong_AsVoidPtr(values[0]);
    else if (all.has_tensors && all.key.device_type == kDLCUDA && wf_pytorch->current_stream(kDLCUDA, all.key.device_id, &call.stream))
      return 0;
    void *thread = PyEval_SaveThread();
    status = run(&call, v, &all, list->names);
    PyEval_RestoreThread(thread);
    if (!status && !*v->layout) return singleton(&_Py_NoneStruct);
    if (!status && !strcmp(v->layout, "q")) return PyLong_FromLongLong(call.results[0].i);
    if (!status) return reply('R', v->layout, strlen(v->layout) + 1, call.results, v->result_count * sizeof(wf_value));
  }
  return reply('E', &(char){call.status}, 1, call.message, strlen(call.message));
}

// The Python function that calls the variant_list at this address.
PyObject *wf_function(PyObject *address) {
  static PyMethodDef method = {"enter", enter, METH_FASTCALL};
  return PyCFunction_NewEx(&method, address, 0);
}

void wf_publish(variant_list *list, variant *v) {
  v->next = list->first;
  __atomic_store_n(&list->first, v, __ATOMIC_RELEASE);
}
