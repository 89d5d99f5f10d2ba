# Ctrl-C during a long call. The core polls the calling thread's check about ten times a second.

import threading

cdef extern from "Python.h":
    int run_signal_handlers "PyErr_CheckSignals"() except -1

cdef extern from "runtime/interrupt.h":
    ctypedef bint pc_interrupt_check() noexcept nogil

    const pyconv_status PC_INTERRUPTED
    void pc_set_interrupt_check(pc_interrupt_check *check)

cdef object pending_exception = None  # what a signal handler raised; only the main thread uses it


cdef bint check_signals() noexcept with gil:
    global pending_exception
    try:
        if threading.current_thread() is not threading.main_thread():  # no other runs signal handlers
            pc_set_interrupt_check(NULL)
            return False
        run_signal_handlers()
    except BaseException as exception:
        pending_exception = exception
        return True
    pc_set_interrupt_check(check_signals)  # a handler that called pyconv has cleared it
    return False


cdef inline pyconv_runtime begin_call() noexcept:
    pc_set_interrupt_check(check_signals)
    return pc_get_current_runtime()


cdef int end_call(pyconv_status status) except -1:
    """Clears the check, so that another extension's calls of pyconv.h are never interrupted."""
    global pending_exception
    pc_set_interrupt_check(NULL)
    if status == PC_INTERRUPTED:
        exception = pending_exception
        pending_exception = None
        raise exception
    return check_status(status)
