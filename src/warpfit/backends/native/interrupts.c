// Ctrl-C during a call on the main thread. Kernels hold no locks, so each thread just jumps out of the one
// that it is running, and no loop has to poll.
#include <setjmp.h>
#include <sys/syscall.h>

#include "warpfit.h"

enum { NUDGE = SIGURG };  // a signal that is ignored by default

static struct {
  bool (*stops_python)(void);  // whether Python's own handler would raise KeyboardInterrupt
  struct sigaction theirs;
  pthread_t main_thread;
  wf_call *volatile call;
  volatile int presses, presses_needed;
} interrupts;

static _Thread_local struct { sigjmp_buf *volatile exit; const wf_call *call; int process; bool is_main; } me;

void wf_watch_interrupts(bool (*stops_python)(void)) { interrupts.stops_python = stops_python; }

static bool is_interrupted(const wf_call *call) {
  return call == interrupts.call && interrupts.presses >= interrupts.presses_needed;
}

static void on_nudge(int signal) {
  if (me.exit && is_interrupted(me.call)) siglongjmp(*me.exit, 1);
}

static void on_interrupt(int signal) {
  interrupts.theirs.sa_handler(signal);
  if (!interrupts.call || ++interrupts.presses < interrupts.presses_needed) return;
  struct sigaction before;
  sigaction(NUDGE, 0, &before);
  if (before.sa_handler == SIG_DFL)
    sigaction(NUDGE, &(struct sigaction){.sa_handler = on_nudge, .sa_flags = SA_NODEFER | SA_RESTART}, 0);
  for (int k = 0; k < pool.started; k++) pthread_kill(pool.workers[k], NUDGE);
  pthread_kill(interrupts.main_thread, NUDGE);  // held back until this handler has returned
}

static wf_status enter(wf_call *call) {
  if (me.process != pool.forks + 1) me.process = pool.forks + 1, me.is_main = syscall(SYS_gettid) == getpid();
  if (!me.is_main) return WF_OK;
  struct sigaction now;
  sigaction(SIGINT, 0, &now);  // `signal.signal` may have replaced ours
  if (now.sa_handler != on_interrupt) {
    if (now.sa_handler == SIG_DFL || now.sa_handler == SIG_IGN || now.sa_flags & SA_SIGINFO) return WF_OK;
    // A program with a handler of its own may want to finish its work, so it takes a second press.
    interrupts.presses_needed = interrupts.stops_python() ? 1 : 2;
    if (!interrupts.theirs.sa_handler) interrupts.theirs = now;
    if (now.sa_handler != interrupts.theirs.sa_handler) return WF_OK;  // it may call ours in turn
    now.sa_handler = on_interrupt;
    sigaddset(&now.sa_mask, NUDGE);
    sigaction(SIGINT, &now, 0);
  }
  interrupts.presses = 0, interrupts.main_thread = pthread_self(), interrupts.call = call;
  return WF_OK;
}

static void leave(wf_call *call) {
  if (interrupts.call == call) interrupts.call = 0;
}

static void unless_interrupted(wf_call *call, void (*work)(void *), void *job) {
  sigjmp_buf exit;
  if (!sigsetjmp(exit, 0)) {
    me.call = call, me.exit = &exit;
    if (!is_interrupted(call)) work(job);
  }
  me.exit = 0;
  if (is_interrupted(call)) wf_fail(call, WF_INTERRUPTED, "a kernel was stopped, and its results are incomplete");
}
