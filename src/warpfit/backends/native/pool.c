// Worker threads for the CPU target: started when first needed, and again in a forked child.
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum {
  MOST_THREADS = 4096,
  SPIN_NANOSECONDS = 100000,  // a few times what it costs to sleep and be woken
};

int wf_quota;  // the cores' worth of time that a container allows, or 0

static struct pool {
  pthread_mutex_t in_use, lock;
  pthread_cond_t posted, finished;
  int size, started;  // `size` counts the caller
  void (*work)(void *);
  void *job;
  atomic_int openings, working;
  int forks;
  pthread_t workers[MOST_THREADS];
} pool = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, PTHREAD_COND_INITIALIZER};

static void forget_workers(void) {
  pool = (struct pool){
      PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, PTHREAD_COND_INITIALIZER,
      .forks = pool.forks + 1};
}

__attribute__((constructor)) static void watch_for_fork(void) { pthread_atfork(0, 0, forget_workers); }

static int pool_size(void) {
  int size = __atomic_load_n(&pool.size, __ATOMIC_RELAXED);
  if (size) return size;
  size = sysconf(_SC_NPROCESSORS_ONLN);
#ifdef __linux__
  cpu_set_t allowed;
  if (!sched_getaffinity(0, sizeof allowed, &allowed)) size = CPU_COUNT(&allowed);
#endif
  const char *text = getenv("WARPFIT_NUM_THREADS");  // jit/threads.py has refused a bad one
  long limit = text ? strtol(text, 0, 10) : 0;
  if (limit < 1) limit = wf_quota;
  if (limit > 0 && limit < size) size = limit;
  if (size > MOST_THREADS) size = MOST_THREADS;
  __atomic_store_n(&pool.size, size, __ATOMIC_RELAXED);
  return size;
}

static long long nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static bool has_an_opening(void) { return pool.openings > 0; }

static bool is_idle(void) { return !pool.working; }

// It spins first, since the next launch, or the end of this one, is usually sooner than a thread can wake.
static void wait_until(bool (*holds)(void), pthread_cond_t *changed) {
  for (long long deadline = nanoseconds() + SPIN_NANOSECONDS; nanoseconds() < deadline; sched_yield())
    if (holds()) return;
  pthread_mutex_lock(&pool.lock);
  while (!holds()) pthread_cond_wait(changed, &pool.lock);
  pthread_mutex_unlock(&pool.lock);
}

static void announce(pthread_cond_t *changed) {
  pthread_mutex_lock(&pool.lock);
  pthread_cond_broadcast(changed);
  pthread_mutex_unlock(&pool.lock);
}

static void *serve(void *unused) {
  for (;;) {
    wait_until(has_an_opening, &pool.posted);
    pool.working++;  // before it takes an opening, or the caller could leave in between
    if (pool.openings-- > 0) pool.work(pool.job);
    if (!--pool.working) announce(&pool.finished);
  }
}

static void start_workers(int count) {
  sigset_t all, callers;  // signals are for Python's threads, but for the one in interrupts.c
  sigfillset(&all), sigdelset(&all, SIGURG);
  pthread_sigmask(SIG_SETMASK, &all, &callers);
  for (; pool.started < count && !pthread_create(&pool.workers[pool.started], 0, serve, 0); pool.started++)
    pthread_detach(pool.workers[pool.started]);
  pthread_sigmask(SIG_SETMASK, &callers, 0);
}

// Runs `work` on up to `threads` threads. Any one of them must be able to finish the job alone: the
// caller does so while another call has the workers, and never waits for a worker to wake.
static void in_parallel(void (*work)(void *), void *job, long long threads) {
  int helpers = (threads < pool_size() ? threads : pool_size()) - 1;
  if (helpers < 1 || pthread_mutex_trylock(&pool.in_use)) return work(job);
  if (pool.started < helpers) start_workers(helpers);
  pool.work = work, pool.job = job, pool.openings = helpers;
  announce(&pool.posted);
  work(job);
  pool.openings = 0;
  wait_until(is_idle, &pool.finished);
  pthread_mutex_unlock(&pool.in_use);
}
