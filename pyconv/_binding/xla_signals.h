// Ctrl-C in the kernels that XLA runs on Python's main thread. Kernels on other threads never take the GIL.
//
// An exception cannot propagate through XLA, so one that a signal handler raises is deferred until Python code next
// runs. A jitted function that returns soon thus ends normally. A longer one is aborted with an XLA error.
#ifndef PC_XLA_SIGNALS_H
#define PC_XLA_SIGNALS_H

#include <stdbool.h>

#pragma GCC visibility push(hidden)

// Takes `threading.main_thread().ident`.
void pc_xla_set_main_thread(unsigned long identifier);

// For use between kernels: occasionally runs the signal handlers, and returns whether to abort the jitted function.
bool pc_xla_poll_signals(void);

// Makes the calling thread's next kernel interruptible. Clear the check after it with pc_set_interrupt_check(NULL).
void pc_xla_set_interrupt_check(void);

// Whether the main thread has suspended a kernel to run signal handlers.
bool pc_xla_is_kernel_suspended(void);

#pragma GCC visibility pop

#endif
