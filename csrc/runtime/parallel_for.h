// Runs numbered blocks of work on several threads, each with scratch of its own.
#pragma once

#include "runtime/scratch_layout.h"

// What an operator's plan tells parallel_for.
typedef struct {
    int64_t block_count;
    int thread_count;
    pc_scratch_layout scratch; // of each thread
} pc_schedule;

enum { PC_NOTHING_CACHED = -1 };

// One thread's state during one loop.
typedef struct {
    char *scratch;
    int64_t cached_id;             // a task may record here what it leaves in `scratch` for the thread's next block
    _Atomic pyconv_status *status; // of the loop, or null
    // If the loop has one block, its task may use that many threads itself. Otherwise the count is 0.
    int nested_thread_count;
    const pyconv_runtime *runtime;
} pc_worker;

typedef pyconv_status pc_task(const void *job, int64_t index, pc_worker *worker);

// Calls task(job, index, worker) for each block. It stops at the first error, or at an interrupt, and returns that.
pyconv_status pc_parallel_for(const pyconv_runtime *runtime, const pc_schedule *schedule, pc_task *task,
                              const void *job);

// Where the range of blocks of a thread starts. The range of the next thread ends it.
PC_INLINE int64_t pc_get_range_start(int64_t block_count, int thread_index, int thread_count) {
    return block_count * thread_index / thread_count;
}

// pc_parallel_for() within a task, on at most `nested_thread_count` threads. The outer loop records an error too.
pyconv_status pc_run_nested_loop(pc_worker *worker, const pc_schedule *schedule, pc_task *task, const void *job);

// For a task that may run for long: the error of any thread in the loop, or PC_INTERRUPTED. The task should then
// return; the loop has recorded that status.
pyconv_status pc_poll_status(pc_worker *worker);

// How many of `thread_count` threads a job of about `cycles` cycles can keep busy: at least 1.
int pc_limit_threads(int thread_count, double cycles);

// True once for each worker, for a task that builds tables in its scratch and caches nothing else.
PC_INLINE bool pc_is_first_block(pc_worker *worker) {
    const bool is_first = worker->cached_id == PC_NOTHING_CACHED;
    worker->cached_id = 0;
    return is_first;
}
