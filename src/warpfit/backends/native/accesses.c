// The checks on each access: bounds, alignment, that something wrote it, and races.

// The access that has begun, until `finish`.
static _Thread_local struct {
  const wf_site *site;
  const wf_axis *axes;
  char *address, before[512];
} current;

static const char *verb(wf_action action) {
  static const char *const verbs[] = {
      "read", "written", "read atomically", "written atomically", "updated atomically", "updated atomically"};
  return verbs[action];
}

// As in `tile[3, 70]`, at the given lane of a vector.
static phrase subscript(const wf_site *site, const wf_axis *axes, int lane) {
  phrase p;
  int length = snprintf(p.text, 64, "%.60s[", site->array), shown = 0;
  for (int k = 0; k < site->axes && length < 120; k++)
    if (axes[k].extent >= 0)
      length += sprintf(p.text + length, shown++ ? ", %lld" : "%lld", axes[k].index + (k == site->axes - 1 ? lane : 0));
  strcpy(p.text + length, "]");
  return p;
}

static wf_status locate(const wf_site *site, const void *base, const wf_axis *axes, uint32_t thread, char **address) {
  long long offset = 0;
  for (int k = 0, axis = 0; k < site->axes; k++) {
    long long index = axes[k].index, extent = axes[k].extent, last_lane = k == site->axes - 1 ? site->lanes - 1 : 0;
    if (extent >= 0 && (index < 0 || index >= extent - last_lane))
      return wf_fail(sim.call, WF_CHECK, "out of bounds: %s is %s by %s at %s, but axis %d has length %lld; guard the access",
                     subscript(site, axes, index < 0 || index >= extent ? 0 : extent - index).text,
                     thread == NO_THREAD ? "used" : verb(site->action), thread == NO_THREAD ? "the host" : who(thread).text,
                     site->place, axis, extent);
    axis += extent >= 0;
    offset += index * axes[k].stride;
  }
  *address = (char *)base + offset * site->itemsize;
  return WF_OK;
}

static char *scratch_mark(const char *address) {
  return address >= sim.scratch && address < sim.scratch + sim.scratch_bytes ? &sim.scratch_written[address - sim.scratch] : 0;
}

// A read of memory that nothing wrote. If a write to it then races with the read, that is the better
// report, with two lines to show; so this one waits for the launch to end, or to fail in any other way.
static void suspect(const void *element, const wf_site *site, const wf_axis *axes, int lane, const char *reader) {
  static const char *const spaces[] = {"scratch", "shared", "local"};
  static const char *const remedies[] = {", or ask wf.scratch for zeroed=True", ", with a barrier between", ""};
  sim.suspect = element;
  snprintf(sim.suspicion, sizeof sim.suspicion, "uninitialised: %s is %s by %s at %s, but nothing has written that %s memory; "
                 "write it first%s", subscript(site, axes, lane).text, verb(site->action), reader, site->place,
                 spaces[site->space], remedies[site->space]);
}

static wf_status verdict(void) {
  if (!sim.suspect) return sim.call->status;
  sim.call->status = WF_OK, sim.suspect = 0;
  return wf_fail(sim.call, WF_CHECK, "%s", sim.suspicion);
}

static wf_status host_access(wf_call *call, const wf_site *site, const void *base, const wf_axis *axes) {
  char *address;
  WF_TRY(locate(site, base, axes, NO_THREAD, &address));
  const char *mark = scratch_mark(address);
  if (site->action == WF_LOAD && mark && !*mark) suspect(address, site, axes, 0, "the host");
  return verdict();
}

static void race_with(const event *other, int lane) {
  const wf_site *site = current.site;
  bool same_block = block_number(other->thread) == block_number(sim.thread->id);
  bool renamed = strcmp(site->array, other->site->array);
  FAIL(WF_CHECK, "data race: %s is %s by %s at %s,\nand %s%s%s by %s at %s, with nothing to order the two;\n%s",
       subscript(site, current.axes, lane).text, verb(site->action), who(sim.thread->id).text, site->place,
       verb(other->site->action), renamed ? " through " : "", renamed ? other->site->array : "",
       who(other->thread).text, other->site->place,
       same_block ? "put a barrier between them, or make both atomic"
                  : "make both atomic, order them with a release and an acquire, or use two launches");
}

static cell *current_cell(int lane) {
  const wf_site *site = current.site;
  cell *c = cell_at(current.address + lane * site->itemsize, site->itemsize);
  uint32_t owner = site->space == WF_GLOBAL ? 0
      : 1 + (site->space == WF_LOCAL ? sim.thread->id : block_number(sim.thread->id) * 251 + site->array_number);
  if (c->owner != owner) {
    forget(c->reads), forget(c->atomic_reads), forget(c->atomic_writes);
    c->write = (event){0}, c->published = c->copies = 0, c->owner = owner;
  }
  return c;
}

static copy_end *copy_at(uint32_t number) { return (copy_end *)sim.copies.items + number; }

static void begin_copy(cell *c) {
  uint32_t number = sim.spare_copies ? sim.spare_copies : add_to(&sim.copies, sizeof(copy_end));
  sim.spare_copies = copy_at(number)->next;
  *copy_at(number) = (copy_end){c, current.site, sim.thread->batches, sim.thread->copies};
  sim.thread->copies = number, c->copies++;
}

// For the order of accesses, a copy happens when its thread has waited for it.
static void await_copies(int pending) {
  watched_thread *me = sim.thread;
  uint32_t *link = &me->copies;
  me->batches++;
  while (*link && copy_at(*link)->batch + pending >= me->batches) link = &copy_at(*link)->next;
  for (uint32_t number; (number = *link);) {
    copy_end *end = copy_at(number);
    event now = {me->id, sim.now, end->site};
    if (end->site->action == WF_STORE) end->cell->write = now;
    else remember(&end->cell->reads, now);
    end->cell->copies--, end->cell = 0;
    *link = end->next, end->next = sim.spare_copies, sim.spare_copies = number;
  }
}

static void touch_unfinished_copy(const cell *c, int lane) {
  const wf_site *site = current.site;
  uint32_t number = 1;
  while (copy_at(number)->cell != c) number++;
  FAIL(WF_CHECK, "unfinished copy: %s is %s by %s at %s,\nbut nothing has waited for the copy %s it at %s;\n"
       "call wf.wait_for_copies first, and then a barrier if another thread began the copy",
       subscript(site, current.axes, lane).text, verb(site->action), who(sim.thread->id).text, site->place,
       site->space == WF_SHARED ? "to" : "from", copy_at(number)->site->place);
}

static void check_element(int lane) {
  const wf_site *site = current.site;
  bool atomic = site->action >= WF_ATOMIC_LOAD, writes = site->action != WF_LOAD && site->action != WF_ATOMIC_LOAD;
  bool reads = site->action != WF_STORE && site->action != WF_ATOMIC_STORE;
  cell *c = current_cell(lane);
  if (c->copies && (writes || site->space == WF_SHARED)) touch_unfinished_copy(c, lane);
  if (site->is_async) begin_copy(c);
  if (atomic && reads) acquire(c->published, site->acquires);

  const event *other = precedes(c->write) ? 0 : &c->write;
  if (!other && writes) other = unordered_in(c->reads);
  if (!other && !atomic) other = unordered_in(c->atomic_writes);
  if (!other && !atomic && writes) other = unordered_in(c->atomic_reads);
  if (other && sim.suspect && sim.suspect != c) return;  // the first fault has yet to be explained
  if (other) sim.suspect = 0, race_with(other, lane);

  event now = {sim.thread->id, sim.now, site};
  char *mark = site->space == WF_GLOBAL ? scratch_mark(current.address + lane * site->itemsize) : 0;
  bool written = site->space == WF_GLOBAL ? !mark || *mark
      : c->write.site || (c->atomic_writes && history_at(c->atomic_writes)->latest.site);
  if (reads && !written && !sim.suspect) suspect(c, site, current.axes, lane, who(now.thread).text);
  if (writes && mark) memset(mark, 1, site->itemsize);
  if (site->action != WF_STORE) {
    if (site->space != WF_LOCAL) remember(!atomic ? &c->reads : writes ? &c->atomic_writes : &c->atomic_reads, now);
  } else {
    forget(c->reads), forget(c->atomic_reads), forget(c->atomic_writes);
    c->write = now, c->published = 0;
  }
}

static void *begin_access(const wf_site *site, const void *base, const wf_axis *axes) {
  current.site = site, current.axes = axes;
  if (locate(site, base, axes, sim.thread->id, &current.address)) longjmp(sim.failed, 1);
  if ((uintptr_t)current.address % site->alignment)
    FAIL(WF_CHECK, "misaligned: %d lanes from %s are %s by %s at %s, %d bytes past a multiple of %d; "
         "start at a multiple of the lanes in an aligned array, or leave out aligned=True",
         site->lanes, subscript(site, axes, 0).text, verb(site->action), who(sim.thread->id).text, site->place,
         (int)((uintptr_t)current.address % site->alignment), site->alignment);
  for (int lane = 0; lane < site->lanes; lane++) check_element(lane);
  if (site->action != WF_LOAD) memcpy(current.before, current.address, site->lanes * site->itemsize);
  if (site->action >= WF_ATOMIC_LOAD) {
    sim.thread->polled = site;
    memcpy(sim.thread->polled_axes, axes, (site->axes < POLLED_AXES ? site->axes : POLLED_AXES) * sizeof *axes);
  }
  return current.address;
}

static void finish_access(void) {
  const wf_site *site = current.site;
  bool changed = memcmp(current.before, current.address, site->lanes * site->itemsize);
  sim.progressed |= changed && site->space != WF_LOCAL;
  if (site->action < WF_ATOMIC_STORE || (site->action == WF_ATOMIC_CAS && !changed)) return;
  // An update hands on what the element had published; a store replaces it.
  cell *c = current_cell(0);
  knowledge mine = site->releases ? released(ANY_BLOCK) : sim.thread->fenced;
  c->published = site->action == WF_ATOMIC_STORE ? mine : joined(c->published, mine);
}

static void divided_by_zero(const char *place) {
  FAIL(WF_CHECK, "division by zero: an integer's, by %s at %s; test the divisor first", who(sim.thread->id).text, place);
}
