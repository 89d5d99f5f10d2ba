#include <Python.h>

#include <stdatomic.h>

#include "runtime/interrupt.h"
#include "xla_signals.h"

enum { POLL_INTERVAL_NANOSECONDS = 20000000, MAX_DEFERRAL_NANOSECONDS = 200000000 };

static unsigned long main_thread;
static atomic_int suspended_kernel_count;

// Only the main thread uses these.
static PyObject *deferred_exception;
static PyTime_t next_poll_time;

void pc_xla_set_main_thread(unsigned long identifier) { main_thread = identifier; }

static bool is_main_thread(void) { return PyThread_get_thread_ident() == main_thread; }

static int raise_deferred_exception(void *unused) {
    (void)unused;
    PyErr_SetRaisedException(deferred_exception);
    deferred_exception = NULL;
    return -1;
}

static void run_signal_handlers(void) {
    if (deferred_exception)
        return;
    PyGILState_STATE gil = PyGILState_Ensure();
    if (PyErr_CheckSignals() < 0) {
        deferred_exception = PyErr_GetRaisedException();
        if (Py_AddPendingCall(raise_deferred_exception, NULL) < 0) { // The queue is full.
            raise_deferred_exception(NULL);
            PyErr_WriteUnraisable(NULL);
        }
    }
    PyGILState_Release(gil);
}

bool pc_xla_poll_signals(void) {
    PyTime_t now;
    if (!is_main_thread() || PyTime_MonotonicRaw(&now) < 0 || now < next_poll_time)
        return false;
    if (deferred_exception)
        return true;
    run_signal_handlers();
    next_poll_time = now + (deferred_exception ? MAX_DEFERRAL_NANOSECONDS : POLL_INTERVAL_NANOSECONDS);
    return false;
}

// The core calls this only in a long kernel, which is aborted at once.
static int check_interrupt(void) {
    suspended_kernel_count++;
    run_signal_handlers();
    suspended_kernel_count--;
    pc_set_interrupt_check(check_interrupt); // A handler that called pyconv has cleared it.
    return deferred_exception != NULL;
}

void pc_xla_set_interrupt_check(void) { pc_set_interrupt_check(is_main_thread() ? check_interrupt : NULL); }

bool pc_xla_is_kernel_suspended(void) { return suspended_kernel_count > 0; }
