// What has happened to each element in this launch.

// Accesses of one kind that need no order among themselves. Of any number it keeps the latest, and the
// latest from another thread, warp and block than that one: if barriers order these four, they order all.
typedef struct { event latest, other_thread, other_warp, other_block; } history;

typedef struct {
  event write;
  uint32_t reads, atomic_reads, atomic_writes;  // histories
  uint32_t owner;                               // of shared or local memory, which is reused; counted from 1
  knowledge published;
  uint32_t copies;                              // unfinished ones, to it if it is shared and else from it
} cell;

// One end of an asynchronous copy of one element.
typedef struct { cell *cell; const wf_site *site; uint32_t batch, next; } copy_end;

enum { PAGE_CELLS = 64 };

typedef struct page {
  uint64_t key;
  cell cells[PAGE_CELLS];
} page;

static page **slot_for(uint64_t key) {
  uint64_t slot = key * 0x9e3779b97f4a7c15 >> 24;
  while (sim.pages[slot %= sim.page_slots] && sim.pages[slot]->key != key) slot++;
  return &sim.pages[slot];
}

static void grow_page_table(void) {
  page **old = sim.pages;
  uint64_t old_slots = sim.page_slots;
  sim.pages = or_fail(calloc(4 * old_slots + 1024, sizeof *old));
  sim.page_slots = 4 * old_slots + 1024;
  for (uint64_t k = 0; k < old_slots; k++)
    if (old[k]) *slot_for(old[k]->key) = old[k];
  free(old);
}

// Elements of different sizes have different cells, even at one address.
static cell *cell_at(const char *address, int itemsize) {
  uint64_t element = (uintptr_t)address / itemsize, key = element / PAGE_CELLS * 16 + itemsize;
  if (2 * sim.page_count >= sim.page_slots) grow_page_table();
  page **slot = slot_for(key);
  if (!*slot) {
    *slot = or_fail(calloc(1, sizeof(page)));
    (*slot)->key = key, sim.page_count++;
  }
  return &(*slot)->cells[element % PAGE_CELLS];
}

static history *history_at(uint32_t number) { return (history *)sim.histories.items + number; }

static void remember(uint32_t *number, event e) {
  if (!*number) *number = add_to(&sim.histories, sizeof(history));
  history *h = history_at(*number);
  uint32_t last = h->latest.thread;
  if (block_number(last) != block_number(e.thread)) h->other_block = h->latest;
  else if (warp_number(last) != warp_number(e.thread)) h->other_warp = h->latest;
  else if (last != e.thread) h->other_thread = h->latest;
  h->latest = e;
}

static void forget(uint32_t number) {
  if (number) *history_at(number) = (history){0};
}

// One of the history's events that does not happen before now, if there is any.
static const event *unordered_in(uint32_t number) {
  for (int k = 0; number && k < 4; k++) {
    const event *e = &history_at(number)->latest + k;
    if (!precedes(*e)) return e;
  }
  return 0;
}

static void free_shadow(void) {
  for (uint64_t k = 0; k < sim.page_slots; k++) free(sim.pages[k]);
  free(sim.pages), free(sim.nodes.items), free(sim.searches.items), free(sim.histories.items), free(sim.copies.items);
  sim.pages = 0, sim.page_slots = sim.page_count = 0;
  sim.nodes = sim.searches = sim.histories = sim.copies = (pool_of){0}, sim.spare_copies = 0;
}
