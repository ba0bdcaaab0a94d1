// The CPU as a device. Workers take blocks in order; one whose blocks all wait takes another as well.
#include "blocks.h"
#include "host_memory.h"

enum {
  PATIENCE = 64,      // rounds in which a worker's blocks only wait, before it starts another
  MOST_HOSTED = 256,  // blocks that one worker holds, unless the launch is cooperative
  FEWEST_COOPERATING = 16,  // so that a grid barrier joins several blocks even on one core
};

typedef struct {
  const wf_cpu_kernel *kernel;
  wf_block place;
  long long shared, blocks, batch, next;
  bool cooperative;
} job;

static bool has_failed(const job *job) { return __atomic_load_n(&job->place.call->status, __ATOMIC_RELAXED); }

static long long take(job *job, long long blocks) { return __atomic_fetch_add(&job->next, blocks, __ATOMIC_RELAXED); }

static void run_batches(void *argument) {
  job *job = argument;
  wf_block place = job->place;
  for (long long first; (first = take(job, job->batch)) < job->blocks && !has_failed(job);)
    for (long long number = first; number < first + job->batch && number < job->blocks; number++) {
      place.idx = position(number, place.grid);
      job->kernel->run_block(&place);
    }
}

static void run_plain_blocks(void *argument) { unless_interrupted(((job *)argument)->place.call, run_batches, argument); }

static void run_warp(block *b, int first, int end) {
  for (;;) {
    for (int t = first; t < end; t++) {
      wf_thread *thread = thread_of(b, t);
      if (thread->state == WF_READY) thread->state = b->kernel->run_thread(thread);
    }
    if (!all_wait(b, first, end, WF_AT_WARP)) return;
    exchange_offers(b, first, end);
    wake(b, first, end, WF_AT_WARP);
  }
}

// Runs the block until it ends, which gives true, or some thread pauses to wait.
static bool take_turn(block *b) {
  for (;;) {
    for (int first = 0, width = b->kernel->warp_size; first < b->threads; first += width)
      run_warp(b, first, first + width < b->threads ? first + width : b->threads);
    if (!all_wait(b, 0, b->threads, WF_AT_BARRIER) || b->place.call->status) break;
    wake(b, 0, b->threads, WF_AT_BARRIER);
  }
  const wf_thread *stuck = 0;
  for (int t = 0; t < b->threads; t++) {
    const wf_thread *thread = thread_of(b, t);
    if (thread->state == WF_PAUSED) return wake(b, t, b->threads, WF_PAUSED), false;
    if (thread->state != WF_DONE && !stuck) stuck = thread;
  }
  if (stuck)
    wf_fail(b->place.call, WF_CHECK, "%s: only some threads reach this barrier or warp operation; "
            "run it under wf.target(\"sim\") to see which", b->kernel->places[stuck->resume]);
  return true;
}

typedef struct { block *block; bool has_ended; } turn;

static void run_turn(void *argument) { ((turn *)argument)->has_ended = take_turn(((turn *)argument)->block); }

static bool ends_in_its_turn(block *b) {
  turn next = {b, true};
  unless_interrupted(b->place.call, run_turn, &next);
  return next.has_ended;
}

static void run_resumable_blocks(void *argument) {
  job *job = argument;
  long long capacity = job->cooperative ? job->blocks : MOST_HOSTED, hosted = 0, idle_rounds = 0;
  block **blocks = calloc(capacity, sizeof *blocks);  // those from `hosted` on are spare
  while (!has_failed(job)) {
    bool wants_more = !hosted || (hosted < capacity && (job->cooperative || idle_rounds >= PATIENCE));
    long long number = wants_more ? take(job, 1) : job->blocks;
    if (number < job->blocks) {
      if (blocks && !blocks[hosted]) blocks[hosted] = new_block(job->kernel, job->place, job->shared);
      if (!blocks || !blocks[hosted]) {
        wf_fail(job->place.call, WF_MEMORY, "out of memory for the threads of a kernel; launch fewer blocks");
        break;
      }
      start_block(blocks[hosted++], number);
      idle_rounds = 0;
    }
    if (!hosted) break;
    idle_rounds++;
    // A cooperative launch needs all its blocks, so each new one runs alone until they have all started.
    for (long long k = job->cooperative && number < job->blocks ? hosted - 1 : 0; k < hosted; k++)
      if (ends_in_its_turn(blocks[k])) {
        block *spare = blocks[k];
        blocks[k--] = blocks[--hosted], blocks[hosted] = spare;
        idle_rounds = 0;
      }
    if (idle_rounds > 1) sched_yield();
  }
  for (long long k = 0; blocks && k < capacity && blocks[k]; k++) free(blocks[k]);
  free(blocks);
}

static wf_status launch(wf_call *call, const wf_kernel *kernel, wf_dim3 grid, wf_dim3 dim, long long shared, void **args) {
  job job = {kernel->handle, {.dim = dim, .grid = grid, .args = args, .call = call}, shared, volume(grid)};
  job.batch = job.blocks / (8 * pool_size()) + 1;
  job.cooperative = kernel->cooperative;
  in_parallel(job.kernel->run_block ? run_plain_blocks : run_resumable_blocks, &job, job.blocks);
  return call->status;
}

static int resident(wf_call *call, const wf_kernel *kernel, long long shared) {
  return kernel->cooperative && pool_size() < FEWEST_COOPERATING ? FEWEST_COOPERATING : pool_size();
}

#ifdef WARPFIT_STATUS  // in exported source, several of which may be linked together
static
#endif
const wf_device wf_cpu_device = {enter, leave, launch, resident, allocate, release, clear, copy, copy};
