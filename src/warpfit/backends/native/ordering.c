// Happens-before. Barriers are compared by time; releases form a graph, which is searched when they fail.
//
// Vector clocks would need an entry for each of a million threads. Here synchronising costs one node,
// and a search is short, because the release that matters is nearly always a recent one.
#include "sim.h"

enum { NO_THREAD = UINT32_MAX, ANY_BLOCK = UINT32_MAX };

// What its parents know and, if it has a thread, the accesses that that thread's release covers: its
// own before `time`, its warp's before `warp_time` and its block's before `block_time`.
typedef struct {
  knowledge parents[2];
  uint32_t thread, time, warp_time, block_time;
  uint32_t only_for;  // the one block that may learn from it, after a block-wide fence
  uint32_t search;    // the last that came by
} node;

static node *node_at(knowledge k) { return (node *)sim.nodes.items + k; }

static knowledge new_node(node value) {
  knowledge k = add_to(&sim.nodes, sizeof(node));
  *node_at(k) = value;
  return k;
}

static knowledge joined(knowledge a, knowledge b) {
  if (!a || !b || a == b) return a ? a : b;
  return new_node((node){{b, a}, NO_THREAD, ++sim.now, .only_for = ANY_BLOCK});
}

static uint32_t my_warp_time(void) { return sim.block->warp_times[warp_number(sim.thread->id)]; }

// All that happens before this point of the running thread.
static knowledge released(uint32_t only_for) {
  return new_node((node){{sim.thread->known}, sim.thread->id, ++sim.now, my_warp_time(), sim.block->time, only_for});
}

static bool covers(const node *n, event e) {
  if (n->thread == NO_THREAD || block_number(n->thread) != block_number(e.thread)) return false;
  return e.time < (n->thread == e.thread ? n->time
                   : warp_number(n->thread) == warp_number(e.thread) ? n->warp_time : n->block_time);
}

// Whether the event happens before what the running thread does next.
static bool precedes(event e) {
  uint32_t me = sim.thread->id;
  if (!e.site || covers(&(node){.thread = me, sim.now + 1, my_warp_time(), sim.block->time}, e)) return true;

  // Knowledge that is for one block gets out when a thread of that block releases it to the device.
  typedef struct { knowledge node; uint32_t reader; } step;
  step next = {sim.thread->known, block_number(me)};
  sim.search++, sim.searches.count = 0;
  for (;;) {
    node *n = next.node ? node_at(next.node) : 0;
    if (n && n->time > e.time && n->search != sim.search && (n->only_for == ANY_BLOCK || n->only_for == next.reader)) {
      if (covers(n, e)) return true;
      n->search = sim.search;
      if (n->thread != NO_THREAD) next.reader = block_number(n->thread);
      if (n->parents[1]) {
        uint32_t later = add_to(&sim.searches, sizeof(step));
        ((step *)sim.searches.items)[later] = (step){n->parents[1], next.reader};
      }
      next.node = n->parents[0];
    } else if (sim.searches.count) {
      next = ((step *)sim.searches.items)[sim.searches.count--];
    } else {
      return false;
    }
  }
}

static void acquire(knowledge published, bool ordered) {
  watched_thread *me = sim.thread;
  knowledge *into = ordered ? &me->known : &me->unfenced, marked = published << 1 | ordered;
  if (published && marked != me->last_read) *into = joined(*into, published);
  me->last_read = marked;
}

static void fence(bool whole_device) {
  watched_thread *me = sim.thread;
  uint32_t only_for = whole_device ? ANY_BLOCK : block_number(me->id);
  knowledge learned = me->unfenced;
  if (learned && !whole_device) learned = new_node((node){{learned}, NO_THREAD, ++sim.now, .only_for = only_for});
  me->known = joined(me->known, learned);
  me->fenced = joined(whole_device ? 0 : me->fenced, released(only_for));
}

// At a barrier, threads pool what they know. They pool their fences too, as hardware does.
static void meet(watched_block *b, int first, int end) {
  watched_thread all = {0};
  for (int t = first; t < end; t++) {
    const watched_thread *this = &b->threads[t], *last = t > first ? this - 1 : &all;
    if (this->known != last->known) all.known = joined(all.known, this->known);
    if (this->fenced != last->fenced) all.fenced = joined(all.fenced, this->fenced);
    if (this->unfenced != last->unfenced) all.unfenced = joined(all.unfenced, this->unfenced);
  }
  sim.now++;
  for (int t = first; t < end; t++) {
    b->threads[t].known = all.known, b->threads[t].fenced = all.fenced, b->threads[t].unfenced = all.unfenced;
    b->warp_times[t / sim.warp_size] = sim.now;
  }
}
