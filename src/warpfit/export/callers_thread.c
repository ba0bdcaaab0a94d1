// Blocks run on the caller's thread. With -fopenmp, they run on OpenMP's.
#include <sched.h>
#ifdef _OPENMP
#include <omp.h>
static int pool_size(void) { return omp_get_max_threads(); }
#else
static int pool_size(void) { return 1; }
#endif

static void in_parallel(void (*work)(void *), void *job, long long threads) {
#ifdef _OPENMP
#pragma omp parallel if (threads > 1)
#endif
  work(job);
}

// Signals are the caller's business.
static wf_status enter(wf_call *call) { return WF_OK; }
static void leave(wf_call *call) {}
static void unless_interrupted(wf_call *call, void (*work)(void *), void *job) { work(job); }
