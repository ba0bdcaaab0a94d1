// What code compiled for the checker calls in place of touching memory itself.
#ifndef WARPFIT_CHECKER_H
#define WARPFIT_CHECKER_H

#include "threads.h"

typedef enum { WF_GLOBAL, WF_SHARED, WF_LOCAL } wf_space;
typedef enum { WF_LOAD, WF_STORE, WF_ATOMIC_LOAD, WF_ATOMIC_STORE, WF_ATOMIC_UPDATE, WF_ATOMIC_CAS } wf_action;

// One access in the source.
typedef struct {
  const char *place, *array;
  wf_space space;
  wf_action action;
  bool acquires, releases;
  int itemsize, lanes, alignment, axes;
  int array_number;  // tells apart the shared arrays that take turns in the same memory
  bool is_async;
} wf_site;

typedef struct { long long index, stride, extent; } wf_axis;  // a slice's start has the extent -1

// The checker's device. A function that finds a fault in a kernel does not return.
typedef struct {
  wf_device device;
  // Gives the address. After a store or an atomic, `finish` must follow before any other access.
  void *(*access)(const wf_site *, const void *base, const wf_axis *);
  void (*finish)(void);
  void (*fence)(bool whole_device);
  void (*await_copies)(int pending);
  void (*divided_by_zero)(const char *place);
  // For host code. Only WF_LOAD reads; any other site is a view that a launch passes.
  wf_status (*host_access)(wf_call *, const wf_site *, const void *base, const wf_axis *);
} wf_checker;

static inline const wf_checker *wf_checker_of(const wf_call *call) { return (const wf_checker *)call->device; }

#define WF_CHECKER wf_checker_of(wf_here->call)

#endif
