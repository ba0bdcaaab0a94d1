// The state of one checked call. Only one thread runs it, so each calling thread has its own.
#include <setjmp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "blocks.h"
#include "checker.h"

typedef uint32_t knowledge;  // a node of the graph in ordering.c; 0 is nothing

typedef struct { uint32_t thread, time; const wf_site *site; } event;  // no site: it has not happened

enum { POLLED_AXES = 3 };

// Beside each wf_thread.
typedef struct {
  uint32_t id;                   // in the launch: block * threads a block + thread
  knowledge known;               // what happens before its next access
  knowledge fenced, unfenced;    // what its relaxed writes publish; what its relaxed reads would acquire
  knowledge last_read;           // so that a spinning thread adds nothing
  int waits_at;                  // the place at which it paused, while it stays in that loop
  const wf_site *polled;         // its latest atomic access,
  wf_axis polled_axes[POLLED_AXES];  // and that one's first indices
  uint32_t copies, batches;      // the list of its unfinished copies; how often it has waited for some
} watched_thread;

typedef struct {
  block *block;
  watched_thread *threads;
  uint32_t time, *warp_times;  // of the latest barrier, and of each warp's latest of either kind
} watched_block;

typedef struct {
  wf_checker checker;
  uint64_t seed;
  char chip[32];
  bool blocks_keep_running, lanes_are_independent;
} sim_device;

// Grows by doubling. Element 0 is never handed out, so that 0 can mean none.
typedef struct { char *items; uint32_t count, capacity; } pool_of;

static _Thread_local struct {
  wf_call *call;
  uint64_t random;
  char *scratch, *scratch_written;  // a byte for each byte
  long long scratch_bytes;

  // The launch.
  jmp_buf failed;
  wf_dim3 grid, dim;
  uint32_t block_size, warp_size, now;
  bool progressed;  // some memory changed, or some thread ended
  char suspicion[sizeof(((wf_call *)0)->message)];  // see `suspect` in accesses.c
  const void *suspect;
  watched_block *block;  // those that are running
  watched_thread *thread;
  pool_of nodes, searches, histories, copies;
  uint32_t search, spare_copies;
  struct page **pages;
  uint64_t page_count, page_slots;
} sim;

#define FAIL(status, ...) (wf_fail(sim.call, status, __VA_ARGS__), longjmp(sim.failed, 1))

static void *or_fail(void *memory) {
  if (!memory) FAIL(WF_MEMORY, "the checker is out of memory; check a smaller input");
  return memory;
}

static uint32_t add_to(pool_of *pool, size_t size) {
  if (pool->count + 1 >= pool->capacity) {
    pool->items = or_fail(pool->capacity >> 31 ? 0 : realloc(pool->items, (2 * pool->capacity + 1024ull) * size));
    pool->capacity = 2 * pool->capacity + 1024;
  }
  memset(pool->items + ++pool->count * size, 0, size);
  return pool->count;
}

static uint32_t block_number(uint32_t thread) { return thread / sim.block_size; }
static uint32_t warp_number(uint32_t thread) { return thread % sim.block_size / sim.warp_size; }

typedef struct { char text[160]; } phrase;

static phrase coordinates(long long number, wf_dim3 shape) {
  phrase p;
  wf_dim3 at = position(number, shape);
  snprintf(p.text, sizeof p.text, shape.z > 1 ? "(%d, %d, %d)" : shape.y > 1 ? "(%d, %d)" : "%d", at.x, at.y, at.z);
  return p;
}

static phrase who(uint32_t thread) {
  phrase p;
  snprintf(p.text, sizeof p.text, "thread %.40s of block %.40s", coordinates(thread % sim.block_size, sim.dim).text,
           coordinates(block_number(thread), sim.grid).text);
  return p;
}
