# Forced methods, traced code paths and the times of blocks. pyconv._diagnostics is the interface.

cdef extern from "api/diagnostics.h":
    ctypedef enum pc_operator_id:
        PC_CONV, PC_GRAD_INPUT, PC_GRAD_WEIGHT

    const char *pc_get_method_name(pc_operator_id id, int index)
    pyconv_status pc_force_method(pc_operator_id id, const char *name)
    const char *pc_get_forced_method(pc_operator_id id)

cdef extern from "runtime/trace.h":
    ctypedef void pc_trace_hook(const char *path) noexcept nogil
    pc_trace_hook *pc_current_trace_hook

    ctypedef struct pc_block_record:
        int thread_count
        int64_t index, cached_id, start_nanoseconds, end_nanoseconds

    ctypedef void pc_block_hook(const pc_block_record *record) noexcept nogil
    pc_block_hook *pc_current_block_hook

cdef dict operator_ids = {"forward": PC_CONV, "grad_input": PC_GRAD_INPUT, "grad_weight": PC_GRAD_WEIGHT}
cdef set recorded_paths = None
cdef list recorded_blocks = None


def list_methods(str operation):
    cdef pc_operator_id id = operator_ids[operation]
    names = []
    while pc_get_method_name(id, len(names)):
        names.append(pc_get_method_name(id, len(names)).decode())
    return names


def get_forced_methods():
    """The forced method of each operation that has one."""
    return {
        operation: pc_get_forced_method(id).decode()
        for operation, id in operator_ids.items()
        if pc_get_forced_method(id)
    }


def set_forced_method(str operation, str name):
    """None lifts the restriction."""
    if name is None:
        check_status(pc_force_method(operator_ids[operation], NULL))
    else:
        check_status(pc_force_method(operator_ids[operation], name.encode()))
    invalidate_plans()


cdef void record_path(const char *path) noexcept with gil:
    if recorded_paths is not None:
        recorded_paths.add(path.decode())


def swap_recorded_paths(set paths):
    """Makes every thread add its code paths to `paths`, or stop if that is None. Returns the previous set."""
    global recorded_paths, pc_current_trace_hook
    previous = recorded_paths
    recorded_paths = paths
    pc_current_trace_hook = NULL if paths is None else &record_path
    return previous


cdef void record_block(const pc_block_record *record) noexcept with gil:
    if recorded_blocks is not None:
        recorded_blocks.append(
            (record.thread_count, record.index, record.cached_id, record.start_nanoseconds, record.end_nanoseconds))


def swap_recorded_blocks(list blocks):
    """Makes every parallel loop add its blocks to `blocks`, or stop if that is None. Returns the previous list."""
    global recorded_blocks, pc_current_block_hook
    previous = recorded_blocks
    recorded_blocks = blocks
    pc_current_block_hook = NULL if blocks is None else &record_block
    return previous
