#include "runtime/interrupt.h"

#include <time.h>

#ifndef CLOCK_MONOTONIC_COARSE
#define CLOCK_MONOTONIC_COARSE CLOCK_MONOTONIC
#endif

// A check may wait milliseconds for Python's lock, so it runs much less often than that.
enum { INTERVAL_MILLISECONDS = 100 };

static _Thread_local struct {
    pc_interrupt_check *check;
    int64_t deadline; // 0 until the first poll
} state;

void pc_set_interrupt_check(pc_interrupt_check *check) {
    state.check = check;
    state.deadline = 0;
}

bool pc_poll_interrupt(void) {
    if (!state.check)
        return false;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    const int64_t milliseconds = now.tv_sec * INT64_C(1000) + now.tv_nsec / 1000000;
    if (state.deadline && milliseconds < state.deadline)
        return false;
    const bool is_interrupted = state.deadline && state.check();
    state.deadline = milliseconds + INTERVAL_MILLISECONDS;
    return is_interrupted;
}
