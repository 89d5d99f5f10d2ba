# The thread count, which thread_count.c stores.

cdef extern from "thread_count.h":
    ctypedef struct pc_thread_override:
        int thread_count
        uintptr_t gomp_parallel

    void pyconv_set_num_threads(int thread_count)
    pc_thread_override pc_swap_thread_override(pc_thread_override setting)
    pyconv_runtime pc_get_current_runtime()


def get_num_threads():
    return pc_get_current_runtime().threads


def set_num_threads(int thread_count):
    pyconv_set_num_threads(thread_count)


def swap_thread_override(int thread_count, uintptr_t gomp_parallel):
    """Sets the calling thread's override, in which 0 means unset, and returns the previous one."""
    cdef pc_thread_override previous = pc_swap_thread_override(
        pc_thread_override(thread_count=thread_count, gomp_parallel=gomp_parallel))
    return previous.thread_count, previous.gomp_parallel
