// What the entry needs of Python, NumPy and DLPack. Their binary interfaces are frozen, so declaring these few parts
// here spares users three sets of headers.
#include <stdint.h>
#include <sys/types.h>

typedef struct { char header[OBJECT_BYTES - sizeof(void *)]; void *type; } PyObject;
typedef struct { const char *name; void *function; int flags; const char *doc; } PyMethodDef;
enum { METH_FASTCALL = 0x80 };

extern PyObject _Py_NoneStruct, _Py_TrueStruct, _Py_NotImplementedStruct;
extern PyObject PyBool_Type, PyBytes_Type, PyCapsule_Type, PyFloat_Type, PyLong_Type, PyTuple_Type;
void Py_IncRef(PyObject *), Py_DecRef(PyObject *);
PyObject *PyBytes_FromStringAndSize(const char *, ssize_t);
char *PyBytes_AsString(PyObject *);
void *PyCapsule_GetPointer(PyObject *, const char *name);
PyObject *PyCFunction_NewEx(PyMethodDef *, PyObject *self, PyObject *module);
void *PyEval_SaveThread(void);
void PyEval_RestoreThread(void *);
double PyFloat_AsDouble(PyObject *);
long long PyLong_AsLongLongAndOverflow(PyObject *, int *overflow);
void *PyLong_AsVoidPtr(PyObject *);
PyObject *PyLong_FromLongLong(long long);
PyObject *PyObject_CallMethodObjArgs(PyObject *, PyObject *name, ...);
PyObject *PyTuple_GetItem(PyObject *, ssize_t);

typedef struct { PyObject object; void *scalar_type; char kind, letter, byte_order, unused; int number; } numpy_dtype;
typedef struct {
  PyObject object;
  void *data;
  int ndim;
  int64_t *shape, *strides;
  void *base;
  numpy_dtype *dtype;
  int flags;
} numpy_array;
enum { NPY_ALIGNED = 0x100, NPY_WRITEABLE = 0x400 };

enum { kDLCPU = 1, kDLCUDA, kDLCUDAHost, kDLOpenCL, kDLCUDAManaged = 13 };
enum { kDLInt, kDLUInt, kDLFloat, kDLBool = 6 };
typedef struct { uint8_t code, bits; uint16_t lanes; } DLDataType;
typedef struct {
  void *data;
  struct { int32_t device_type, device_id; } device;
  int32_t ndim;
  DLDataType dtype;
  int64_t *shape, *strides;
  uint64_t byte_offset;
} DLTensor;

typedef struct DLManagedTensorVersioned {
  uint32_t major, minor;
  void *manager;
  void (*deleter)(struct DLManagedTensorVersioned *);
  uint64_t flags;
  DLTensor tensor;
} DLManagedTensorVersioned;

// Each function gives 0 for success.
typedef struct {
  uint32_t major, minor;
  void *older;
  int (*allocate)(DLTensor *like, DLManagedTensorVersioned **, void *context, void (*fail)(void *, const char *, const char *));
  void *from_object, *to_object;
  int (*view)(PyObject *, DLTensor *);  // sets a Python exception if it fails
  int (*current_stream)(int device_type, int32_t device_id, void **stream);
} DLPackExchangeAPI;
