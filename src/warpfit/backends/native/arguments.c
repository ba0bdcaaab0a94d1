// Reads a call's arguments once: into the values that a host function takes, and the key of its variant.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "warpfit.h"

enum { MAX_ARGUMENTS = 64, MAX_DIMENSIONS = 16 };  // the first as in ffi.py
#define NARROW 1000000000LL  // likewise: what "narrow" promises of every integer, offset and size
#define LARGEST_STORAGE (1ULL << 44)  // of a tensor, in bytes

// All that compiled code may assume of one argument. No length is here.
typedef struct {
  char kind;  // 'n'one, 'b'ool, 'i'nt, 'f'loat or 'a'rray
  uint8_t code, bits, ndim;
  int8_t unit_axis;  // one whose stride is 1, or -1
  bool aligned;      // the start and every other stride are multiples of 16 bytes
  bool overlaps;     // another argument
  char padding;
} argument_key;

typedef struct {
  int32_t device_type, device_id, wide;  // the type is 0 if there is no array
  argument_key arguments[MAX_ARGUMENTS];
} variant_key;

typedef struct { int position; wf_value *pointer; char *low, *high; } footprint;

typedef struct {
  variant_key key;
  long long key_bytes;
  uint64_t read_only;
  bool has_tensors;
  int array_count;
  footprint arrays[MAX_ARGUMENTS];
  wf_value values[MAX_ARGUMENTS * (1 + 2 * MAX_DIMENSIONS)], *next_value;
} arguments;

// What ffi.py packs for an array that DLPack cannot carry. The shape and the strides in bytes follow.
typedef struct { int64_t code, bits, ndim, data, device_type, device_id, read_only, axes[]; } described_array;

// Python sets these.
const void *wf_ndarray;
const DLPackExchangeAPI *wf_pytorch;
PyObject *wf_storage_offset;  // the method's name

// Outcomes of reading an argument, beside those of any call.
enum { NEEDS_CONVERTING = WF_INTERRUPTED + 1, RAISED };

static wf_status misaligned(wf_call *call, const char *name) {
  return wf_fail(call, WF_ARGUMENT, "the elements of %s are not aligned in memory; pass a copy", name);
}

static const char *device_name(int type) { return type == kDLCPU ? "cpu" : type == kDLCUDA ? "cuda" : "opencl"; }

static wf_status add_array(wf_call *call, const char *name, arguments *all, int position, const DLTensor *array,
                           bool is_described) {
  variant_key *key = &all->key;
  int type = array->device.device_type, id = array->device.device_id, ndim = array->ndim;
  if (type == kDLCUDAHost || type == kDLCPU) type = kDLCPU, id = 0;
  if (type == kDLCUDAManaged) type = kDLCUDA;
  if (type != kDLCPU && type != kDLCUDA && !(type == kDLOpenCL && is_described))
    return wf_fail(call, WF_ARGUMENT, "%s is on a device that warpfit cannot use; move it to the CPU or to CUDA", name);
  if (key->device_type && (key->device_type != type || key->device_id != id))
    return wf_fail(call, WF_ARGUMENT, "the arrays are on different devices: %s is on %s:%d and an earlier one on %s:%d; "
                   "move them to one", name, device_name(type), id, device_name(key->device_type), key->device_id);
  if (ndim > MAX_DIMENSIONS)
    return wf_fail(call, WF_ARGUMENT, "%s has %d dimensions, and the limit is %d; reshape it", name, ndim, MAX_DIMENSIONS);
  key->device_type = type, key->device_id = id;

  long long itemsize = (array->dtype.bits + 7) / 8, dense = 1, below = 0, above = 0;
  char *data = (char *)array->data + array->byte_offset;
  wf_value *pointer = all->next_value, *shape = pointer + 1, *strides = shape + ndim;
  all->next_value = strides + ndim;
  bool empty = false;
  for (int k = 0; k < ndim; k++) empty |= !array->shape[k];
  argument_key *mine = &key->arguments[position];
  *mine = (argument_key){'a', array->dtype.code, array->dtype.bits, ndim, -1, empty || (uintptr_t)data % 16 == 0};
  for (int k = ndim - 1; k >= 0; dense *= array->shape[k--]) {
    // The stride of an axis that nothing steps along is whatever suits us, so it never makes a new variant.
    bool unused = empty || array->shape[k] == 1;
    long long stride = unused ? k == ndim - 1 : array->strides ? array->strides[k] : dense;
    shape[k].i = array->shape[k], strides[k].i = stride;
    if (stride == 1 && mine->unit_axis < 0) mine->unit_axis = k;
    else mine->aligned &= stride * itemsize % 16 == 0;
    *(stride < 0 ? &below : &above) += unused ? 0 : stride * (array->shape[k] - 1);
    key->wide |= array->shape[k] > NARROW;
  }
  if (!empty && !data)
    return wf_fail(call, WF_ARGUMENT, "%s has no memory behind it, as a tensor that is freed, fake or functionalized "
                   "has none; pass one that holds its values", name);
  if (!empty && (uintptr_t)data % itemsize) return misaligned(call, name);
  key->wide |= above - below > NARROW || (!empty && dense > NARROW);
  pointer->p = data;
  all->arrays[all->array_count++] = (footprint){position, pointer, data + below * itemsize, data + (above + !empty) * itemsize};
  return WF_OK;
}

static DLTensor tensor_of(described_array *d) {
  return (DLTensor){(void *)d->data, {d->device_type, d->device_id}, d->ndim, {d->code, d->bits}, d->axes, d->axes + d->ndim};
}

// Its strides are in bytes.
static wf_status add_described(wf_call *call, const char *name, arguments *all, int position, DLTensor array, bool read_only) {
  int64_t strides[MAX_DIMENSIONS], log_itemsize = __builtin_ctz(array.dtype.bits / 8);
  for (int k = 0; k < array.ndim && k < MAX_DIMENSIONS; k++) {
    strides[k] = array.strides[k] >> log_itemsize;
    if (array.shape[k] > 1 && array.strides[k] % (1 << log_itemsize)) return misaligned(call, name);
  }
  all->read_only |= (uint64_t)read_only << position;
  array.strides = strides;
  return add_array(call, name, all, position, &array, true);
}

static wf_status add_ndarray(wf_call *call, const char *name, arguments *all, int position, const numpy_array *array) {
  static const DLDataType by_number[] = {
      {kDLBool, 8}, {kDLInt, 8}, {kDLUInt, 8}, {kDLInt, 16}, {kDLUInt, 16}, {kDLInt, 32}, {kDLUInt, 32}, {kDLInt, 64},
      {kDLUInt, 64}, {kDLInt, 64}, {kDLUInt, 64}, {kDLFloat, 32}, {kDLFloat, 64}, [23] = {kDLFloat, 16}};
  unsigned number = array->dtype->number;
  if (number > 23 || !by_number[number].bits || array->dtype->byte_order == '>' || !(array->flags & NPY_ALIGNED))
    return (wf_status)NEEDS_CONVERTING;
  DLTensor described = {array->data, {kDLCPU}, array->ndim, by_number[number], array->shape, array->strides};
  return add_described(call, name, all, position, described, !(array->flags & NPY_WRITEABLE));
}

// Once its storage is freed, a tensor's address is only its offset, which is far below most real addresses.
static wf_status view_tensor(PyObject *tensor, DLTensor *view) {
  if (wf_pytorch->view(tensor, view)) return (wf_status)RAISED;
  uintptr_t address = (uintptr_t)view->data + view->byte_offset;
  if (address > LARGEST_STORAGE) return WF_OK;
  PyObject *offset = PyObject_CallMethodObjArgs(tensor, wf_storage_offset, NULL);
  if (!offset) return (wf_status)RAISED;
  if (address == (uintptr_t)PyLong_AsVoidPtr(offset) * (view->dtype.bits / 8)) view->data = 0, view->byte_offset = 0;
  Py_DecRef(offset);
  return WF_OK;
}

static wf_status add_argument(wf_call *call, const char *name, arguments *all, int position, PyObject *value) {
  argument_key *key = &all->key.arguments[position];
  DLTensor tensor, *lent;
  if (value->type == wf_ndarray) return add_ndarray(call, name, all, position, (numpy_array *)value);
  if (value == &_Py_NoneStruct) {
    *key = (argument_key){'n'};
  } else if (value->type == &PyFloat_Type) {
    *key = (argument_key){'f'}, all->next_value++->f = PyFloat_AsDouble(value);
  } else if (value->type == &PyBool_Type) {
    *key = (argument_key){'b'}, all->next_value++->i = value == &_Py_TrueStruct;
  } else if (value->type == &PyLong_Type) {
    int overflow;
    long long number = all->next_value++->i = PyLong_AsLongLongAndOverflow(value, &overflow);
    if (overflow) return wf_fail(call, WF_ARGUMENT, "%s does not fit in 64 bits; pass a smaller integer", name);
    *key = (argument_key){'i'}, all->key.wide |= number > NARROW || number < -NARROW;
  } else if (value->type == &PyBytes_Type) {
    described_array *d = (described_array *)PyBytes_AsString(value);
    return add_described(call, name, all, position, tensor_of(d), d->read_only);
  } else if (value->type == &PyCapsule_Type) {
    return (lent = PyCapsule_GetPointer(value, "dltensor")) ? add_array(call, name, all, position, lent, false) : (wf_status)RAISED;
  } else if (!wf_pytorch) {
    return wf_fail(call, WF_ARGUMENT, "%s is neither a number nor an array; pass one", name);
  } else {
    // A view may come as a tensor and a description, whose address counts from that tensor's.
    bool is_view = value->type == &PyTuple_Type;
    all->has_tensors = true;
    WF_TRY(view_tensor(is_view ? PyTuple_GetItem(value, 0) : value, &tensor));
    if (!is_view) return add_array(call, name, all, position, &tensor, false);
    DLTensor view = tensor_of((described_array *)PyBytes_AsString(PyTuple_GetItem(value, 1)));
    view.byte_offset = tensor.byte_offset + (uintptr_t)view.data, view.data = tensor.data, view.device = tensor.device;
    return add_described(call, name, all, position, view, false);
  }
  return WF_OK;
}

static wf_status read_arguments(wf_call *call, const char *const *names, PyObject *const *values, int count, arguments *all) {
  all->key.device_type = all->key.device_id = all->key.wide = all->array_count = all->read_only = all->has_tensors = 0;
  all->key_bytes = (char *)&all->key.arguments[count] - (char *)&all->key;
  all->next_value = all->values;
  for (int k = 0; k < count; k++) WF_TRY(add_argument(call, names[k], all, k, values[k]));
  for (footprint *a = all->arrays; a < all->arrays + all->array_count; a++)
    for (footprint *b = all->arrays; b < a; b++)
      if (a->low < b->high && b->low < a->high)
        all->key.arguments[a->position].overlaps = all->key.arguments[b->position].overlaps = true;
  return WF_OK;
}
