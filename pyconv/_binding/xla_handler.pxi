# Exports the XLA FFI handler of pyconv.jax, and its counters.

cdef extern from "xla_handler.h":
    ctypedef int pc_xla_kernel

    const int PC_XLA_KERNEL_COUNT
    bint pc_xla_initialize()
    void *pc_xla_handle_call(void *frame)
    int64_t pc_xla_get_run_count(pc_xla_kernel kernel)
    void pc_xla_reset_run_counts()
    int64_t pc_xla_get_instance_count()

cdef extern from "xla_signals.h":
    void pc_xla_set_main_thread(unsigned long identifier)


def create_xla_handler():
    """A capsule for `jax.ffi.register_ffi_target`, for both the instantiate and the execute stage."""
    if not pc_xla_initialize():
        raise MemoryError("pyconv could not allocate a lock")
    pc_xla_set_main_thread(threading.main_thread().ident)
    return PyCapsule_New(<void *>pc_xla_handle_call, NULL, NULL)


def get_xla_run_counts():
    """By pc_xla_kernel."""
    return [pc_xla_get_run_count(kernel) for kernel in range(PC_XLA_KERNEL_COUNT)]


def reset_xla_run_counts():
    pc_xla_reset_run_counts()


def get_xla_instance_count():
    """The number of plans that XLA's executables own."""
    return pc_xla_get_instance_count()
