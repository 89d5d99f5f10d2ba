// Lets the thread that makes a long call abandon it. The Python binding uses this for Ctrl-C.
#pragma once

#include "runtime/common.h"

// Only a thread that has set a check ever gets this status, so it is not part of the C interface.
#define PC_INTERRUPTED ((pyconv_status)(PYCONV_NO_MEMORY + 1))

// Returns nonzero to interrupt the call. It may itself call pyconv.
typedef int pc_interrupt_check(void);

// Sets the calling thread's check, or none, and restarts its timer.
void pc_set_interrupt_check(pc_interrupt_check *check);

// Calls this thread's check, if it has one and the timer has expired. Otherwise it takes a few nanoseconds.
bool pc_poll_interrupt(void);
