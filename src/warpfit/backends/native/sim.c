// The checker's scheduler: seeded, shuffled, and as unkind to a waiting thread as the chip may be.
#include "host_memory.h"

// A launch is stuck when nothing changes for this many rounds, and this many turns of threads.
enum { IDLE_ROUNDS = 1000, IDLE_TURNS = 5000000 };

typedef struct {
  const wf_cpu_kernel *kernel;
  wf_block place;
  long long shared, blocks, started, stride;
  int capacity, resident;  // of `hosted`; those from `resident` on are spare
  watched_block *hosted;
  bool cooperative;
} launch_state;

static const sim_device *device_of(const wf_call *call) { return (const sim_device *)call->device; }

static uint32_t below(uint32_t limit) {
  sim.random = sim.random * 6364136223846793005 + 1442695040888963407;
  return (sim.random >> 32) * limit >> 32;
}

static void shuffled(int *order, int count) {
  for (int k = 0; k < count; k++) {
    int other = below(k + 1);
    order[k] = order[other], order[other] = k;
  }
}

static const char *place_of(const block *b, int t) { return b->kernel->places[thread_of(b, t)->resume]; }

// Two threads that should have met and never will.
static void diverged(const watched_block *w, int waiting, int other) {
  const block *b = w->block;
  wf_state state = thread_of(b, waiting)->state;
  bool ended = thread_of(b, other)->state == WF_DONE;
  FAIL(WF_CHECK, "divergence: %s waits at the %s at %s,\nbut %s %s%s;\nevery thread of the %s must reach it, so move it "
       "out of the branch, or mask the work instead of returning", who(w->threads[waiting].id).text,
       state == WF_AT_WARP ? "warp operation" : "barrier", place_of(b, waiting), who(w->threads[other].id).text,
       ended ? "has ended without reaching it" : "waits at ", ended ? "" : place_of(b, other),
       state == WF_AT_BARRIER ? "block" : "warp");
}

// Whether the threads have all come to the same meeting. Fails if they have all stopped, but not there.
static bool have_met(const watched_block *w, int first, int end, bool in_warp) {
  int waiting = -1;
  for (int t = first; t < end; t++) {
    wf_state state = thread_of(w->block, t)->state;
    bool at_warp = state == WF_AT_WARP || state == WF_AT_WARP_BARRIER;
    if (state != WF_DONE && state != WF_AT_BARRIER && !(at_warp && in_warp)) return false;
    if (waiting < 0 && (in_warp ? at_warp : state == WF_AT_BARRIER)) waiting = t;
  }
  for (int t = first; t < end && waiting >= 0; t++) {
    const wf_thread *thread = thread_of(w->block, t);
    if (thread->state == WF_DONE || thread->resume != thread_of(w->block, waiting)->resume) diverged(w, waiting, t);
  }
  return waiting >= 0;
}

// Before sm_70, a lane that waits in a loop keeps the rest of its warp from getting past it. Gives that lane.
static int holder_of(const watched_block *w, int t) {
  const wf_thread *thread = thread_of(w->block, t);
  if (thread->state != WF_AT_WRITE || device_of(sim.call)->lanes_are_independent) return -1;
  for (int other = t - thread->lane; other < t - thread->lane + sim.warp_size && other < w->block->threads; other++)
    if (w->threads[other].waits_at && w->block->kernel->waits[w->threads[other].waits_at][thread->resume] == 'h') return other;
  return -1;
}

static void step_thread(watched_block *w, int t) {
  wf_thread *thread = thread_of(w->block, t);
  if (thread->state != WF_READY && thread->state != WF_PAUSED && (thread->state != WF_AT_WRITE || holder_of(w, t) >= 0)) return;
  watched_thread *me = sim.thread = &w->threads[t];
  thread->state = w->block->kernel->run_thread(thread);
  if (sim.call->status) longjmp(sim.failed, 1);
  if (thread->state == WF_PAUSED) me->waits_at = thread->resume;
  else if (thread->state == WF_DONE) me->waits_at = 0, sim.progressed = true;
  else if (me->waits_at && w->block->kernel->waits[me->waits_at][thread->resume] != 'i') me->waits_at = 0;
}

// Moves most threads one step on. Gives whether the block has ended.
static bool step_block(watched_block *w) {
  block *b = w->block;
  sim.block = w;
  int warps = (b->threads + sim.warp_size - 1) / sim.warp_size, warp_order[warps], lane_order[WF_MAX_LANES];
  shuffled(warp_order, warps);
  for (int k = 0; k < warps; k++) {
    if (warps > 1 && !below(4)) continue;  // so that warps drift apart
    int first = warp_order[k] * sim.warp_size, end = first + sim.warp_size < b->threads ? first + sim.warp_size : b->threads;
    shuffled(lane_order, end - first);
    for (int lane = 0; lane < end - first; lane++) step_thread(w, first + lane_order[lane]);
    if (!have_met(w, first, end, true)) continue;
    if (thread_of(b, first)->state == WF_AT_WARP_BARRIER) meet(w, first, end);
    else exchange_offers(b, first, end);
    wake(b, first, end, thread_of(b, first)->state);
  }
  if (have_met(w, 0, b->threads, false)) {
    meet(w, 0, b->threads);
    w->time = sim.now;
    wake(b, 0, b->threads, WF_AT_BARRIER);
  }
  for (int t = 0; t < b->threads; t++)
    if (thread_of(b, t)->state != WF_DONE) return false;
  return true;
}

// The last block and then the first each run alone, which shows up a wait for any other. The rest are shuffled.
static void admit(launch_state *l) {
  watched_block *w = &l->hosted[l->resident++];
  if (!w->block) {
    w->threads = or_fail(malloc(sim.block_size * sizeof *w->threads));
    w->warp_times = or_fail(calloc(sim.block_size, sizeof *w->warp_times));
    w->block = or_fail(new_block(l->kernel, l->place, l->shared));
  }
  long long k = l->started++, number = k == 0 ? l->blocks - 1 : k == 1 ? 0 : 1 + (uint64_t)k * l->stride % (l->blocks - 2);
  start_block(w->block, number);
  for (uint32_t t = 0; t < sim.block_size; t++) w->threads[t] = (watched_thread){number * sim.block_size + t};
}

static int room(const launch_state *l) { return l->cooperative || l->started > 2 || (l->started == 2 && !l->resident) ? l->capacity : 1; }

static phrase polled_element(const watched_thread *thread) {
  wf_site site = *thread->polled;
  if (site.axes > POLLED_AXES) site.axes = POLLED_AXES;
  return subscript(&site, thread->polled_axes, 0);
}

static void report_stall(const launch_state *l) {
  const char *chip = device_of(sim.call)->chip;
  const watched_thread *waiter = 0;
  for (const watched_block *w = l->hosted; w < l->hosted + l->resident; w++)
    for (int t = 0; t < w->block->threads; t++) {
      int holder = holder_of(w, t);
      if (holder >= 0)
        FAIL(WF_CHECK, "unpromised wait: %s waits on %s at %s,\nfor %s of its own warp at %s, but the lanes of %s do not "
             "progress independently;\ndo the whole exchange inside the loop, or ask wf.this_chip.has_independent_lanes",
             who(w->threads[holder].id).text, polled_element(&w->threads[holder]).text, w->threads[holder].polled->place,
             who(w->threads[t].id).text, place_of(w->block, t), chip);
      if (!waiter && w->threads[t].waits_at && w->threads[t].polled) waiter = &w->threads[t];
    }
  if (!waiter) return;  // a long loop, and no wait
  if (l->started < l->blocks)
    FAIL(WF_CHECK, "unpromised wait: %s waits on %s at %s, which nothing that is running will change,\nand %s does not "
         "guarantee to start more blocks meanwhile;\ntake work by an atomic ticket and wait only for earlier tickets, or use "
         "wf.grid_barrier", who(waiter->id).text, polled_element(waiter).text, waiter->polled->place, chip);
  FAIL(WF_CHECK, "deadlock: %s waits on %s at %s, and every other thread has ended or waits too;\n"
       "check that some thread writes it, before it waits for anything itself",
       who(waiter->id).text, polled_element(waiter).text, waiter->polled->place);
}

static void run_launch(launch_state *l) {
  // Without that guarantee, any block may be left standing until the one that waits for it has ended.
  bool takes_turns = l->cooperative || device_of(sim.call)->blocks_keep_running;
  for (long long idle_rounds = 0, idle_turns = 0; l->resident || l->started < l->blocks;) {
    while (l->started < l->blocks && l->resident < room(l)) admit(l);
    sim.progressed = false;
    for (int turns = l->resident; turns--;) {
      int k = !takes_turns && idle_rounds ? 0 : below(l->resident);
      if (!step_block(&l->hosted[k])) continue;
      watched_block spare = l->hosted[k];
      l->hosted[k] = l->hosted[--l->resident], l->hosted[l->resident] = spare;
      if (!l->resident) break;
    }
    idle_rounds++, idle_turns += l->resident * (sim.block_size + 16);
    if (idle_rounds >= IDLE_ROUNDS && idle_turns >= IDLE_TURNS) report_stall(l);
    if (sim.progressed || (idle_rounds >= IDLE_ROUNDS && idle_turns >= IDLE_TURNS)) idle_rounds = idle_turns = 0;
  }
}

static long long common_factor(long long a, long long b) { return b ? common_factor(b, a % b) : a; }

static wf_status launch(wf_call *call, const wf_kernel *kernel, wf_dim3 grid, wf_dim3 dim, long long shared, void **args) {
  if ((double)volume(grid) * volume(dim) >= INT32_MAX)
    return wf_fail(call, WF_FIT, "the checker follows fewer than 2^31 threads a launch; check a smaller input");
  static _Thread_local launch_state l;  // not a local, which longjmp could leave stale
  l = (launch_state){kernel->handle, {.dim = dim, .grid = grid, .args = args, .call = call}, shared, volume(grid)};
  l.cooperative = kernel->cooperative;
  l.capacity = l.cooperative ? l.blocks : kernel->resident;
  do l.stride = 1 + below(l.blocks);
  while (l.blocks > 2 && common_factor(l.stride, l.blocks - 2) != 1);
  sim.grid = grid, sim.dim = dim, sim.block_size = volume(dim), sim.warp_size = l.kernel->warp_size;
  if (!setjmp(sim.failed)) {
    l.hosted = or_fail(calloc(l.capacity, sizeof *l.hosted));
    run_launch(&l);
  }
  for (int k = 0; l.hosted && k < l.capacity; k++) free(l.hosted[k].block), free(l.hosted[k].threads), free(l.hosted[k].warp_times);
  free(l.hosted), free_shadow();
  return verdict();
}

static int resident(wf_call *call, const wf_kernel *kernel, long long shared) { return kernel->resident; }

static void end_call(wf_call *call) {}

static wf_status begin_call(wf_call *call) {
  sim.call = call, sim.random = device_of(call)->seed, sim.now = 1, sim.scratch_bytes = 0;
  return WF_OK;
}

static wf_status allocate_scratch(wf_call *call, long long bytes, void **memory) {
  WF_TRY(allocate(call, 2 * bytes, memory));
  sim.scratch = *memory, sim.scratch_written = sim.scratch + bytes, sim.scratch_bytes = bytes;
  return clear(call, sim.scratch, 2 * bytes);  // garbage could send a kernel anywhere before it is reported
}

static wf_status clear_scratch(wf_call *call, void *memory, long long bytes) {
  memset(scratch_mark(memory), 1, bytes);
  return clear(call, memory, bytes);
}

const wf_device *wf_open_sim(uint64_t seed, const char *chip, int blocks_keep_running, int lanes_are_independent) {
  sim_device *device = malloc(sizeof *device);
  *device = (sim_device){
      {{begin_call, end_call, launch, resident, allocate_scratch, release, clear_scratch, copy, copy},
       begin_access, finish_access, fence, await_copies, divided_by_zero, host_access},
      seed, "", blocks_keep_running, lanes_are_independent};
  snprintf(device->chip, sizeof device->chip, "%s", chip);
  return &device->checker.device;
}
