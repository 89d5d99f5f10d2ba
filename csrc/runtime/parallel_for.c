#include "runtime/parallel_for.h"

#include <stdatomic.h>

#include "runtime/clock.h"
#include "runtime/float_mode.h"
#include "runtime/interrupt.h"
#include "runtime/scratch.h"
#include "runtime/thread_pool.h"
#include "runtime/trace.h"

enum { MIN_CYCLES_PER_THREAD = 12000 };

// Each thread starts on its own range of blocks, whose data its cache may still hold, and then steals from the others.
typedef struct {
    _Alignas(PC_CACHE_LINE) _Atomic int64_t next;
    int64_t end;
} block_range;

typedef struct {
    pc_task *task;
    const void *job;
    const pc_scratch_layout *scratch;
    int thread_count;
    block_range *ranges;
    uint32_t float_mode; // every thread takes the caller's, or the bits would depend on who ran a block
    _Atomic pyconv_status status;
} parallel_loop;

static bool start_worker(pc_worker *worker, const pc_scratch_layout *layout) {
    *worker = (pc_worker){.scratch = pc_acquire_scratch(layout->bytes), .cached_id = PC_NOTHING_CACHED};
    if (worker->scratch)
        pc_poison_gaps(layout, worker->scratch);
    return worker->scratch;
}

static void stop_worker(pc_worker *worker, const pc_scratch_layout *layout) {
    pc_unpoison_gaps(layout, worker->scratch);
    pc_release_scratch();
}

pyconv_status pc_poll_status(pc_worker *worker) {
    if (!worker->status)
        return pc_poll_interrupt() ? PC_INTERRUPTED : PYCONV_OK;
    if (*worker->status == PYCONV_OK && pc_poll_interrupt())
        *worker->status = PC_INTERRUPTED;
    return *worker->status;
}

// An interrupt must reach the caller, whose check has raised an exception.
static void record_error(parallel_loop *loop, pyconv_status status) {
    if (status == PC_INTERRUPTED)
        loop->status = status;
    else
        atomic_compare_exchange_strong(&loop->status, &(pyconv_status){PYCONV_OK}, status);
}

static void drain_range(parallel_loop *loop, block_range *range, pc_worker *worker) {
    while (range->next < range->end) {
        const int64_t index = range->next++;
        if (index >= range->end)
            break;
        pyconv_status status = pc_poll_status(worker);
        if (status == PYCONV_OK)
            status = loop->task(loop->job, index, worker);
        if (status != PYCONV_OK) {
            record_error(loop, status);
            break;
        }
    }
}

static void run_thread(void *context, int thread_index) {
    parallel_loop *loop = context;
    pc_worker worker;
    if (!start_worker(&worker, loop->scratch))
        return; // the other threads take its blocks
    worker.status = &loop->status;
    const uint32_t own_mode = pc_get_float_mode();
    if (own_mode != loop->float_mode)
        pc_set_float_mode(loop->float_mode);
    for (int i = 0; i < loop->thread_count; i++)
        drain_range(loop, &loop->ranges[(thread_index + i) % loop->thread_count], &worker);
    if (own_mode != loop->float_mode)
        pc_set_float_mode(own_mode);
    stop_worker(&worker, loop->scratch);
}

static pyconv_status run_serially(const pyconv_runtime *runtime, const pc_schedule *schedule, pc_task *task,
                                  const void *job) {
    pc_worker worker;
    if (!start_worker(&worker, &schedule->scratch))
        return PYCONV_NO_MEMORY;
    _Atomic pyconv_status polled_status = PYCONV_OK;
    worker.status = &polled_status;
    worker.nested_thread_count = schedule->block_count == 1 ? schedule->thread_count : 0;
    worker.runtime = runtime;
    pyconv_status status = PYCONV_OK;
    for (int64_t index = 0; index < schedule->block_count && status == PYCONV_OK; index++)
        status = pc_poll_status(&worker) ?: task(job, index, &worker);
    stop_worker(&worker, &schedule->scratch);
    return status ?: polled_status;
}

typedef struct {
    const parallel_loop *loop;
    pc_block_hook *hook;
} recorded_loop;

static pyconv_status run_recorded_block(const void *argument, int64_t index, pc_worker *worker) {
    const recorded_loop *recorded = argument;
    const parallel_loop *loop = recorded->loop;
    for (int i = 0; i < loop->thread_count; i++)
        if (index == loop->ranges[i].next) // another thread would start here
            worker->cached_id = PC_NOTHING_CACHED;
    pc_block_record record = {
        .thread_count = loop->thread_count, .index = index, .start_nanoseconds = pc_get_nanoseconds()};
    const pyconv_status status = loop->task(loop->job, index, worker);
    record.end_nanoseconds = pc_get_nanoseconds();
    record.cached_id = worker->cached_id;
    recorded->hook(&record);
    return status;
}

pyconv_status pc_parallel_for(const pyconv_runtime *runtime, const pc_schedule *schedule, pc_task *task,
                              const void *job) {
    const int thread_count = pc_min(schedule->thread_count, schedule->block_count);
    if (thread_count <= 1)
        return run_serially(runtime, schedule, task, job);
    PC_ASSERT(thread_count <= PC_MAX_THREADS && thread_count <= runtime->threads);

    block_range ranges[PC_MAX_THREADS];
    for (int i = 0; i < thread_count; i++) {
        atomic_init(&ranges[i].next, pc_get_range_start(schedule->block_count, i, thread_count));
        ranges[i].end = pc_get_range_start(schedule->block_count, i + 1, thread_count);
    }
    parallel_loop loop = {
        .task = task,
        .job = job,
        .scratch = &schedule->scratch,
        .thread_count = thread_count,
        .ranges = ranges,
        .float_mode = pc_get_float_mode(),
        .status = PYCONV_OK,
    };
    pc_block_hook *hook = pc_current_block_hook;
    if (hook)
        return run_serially(runtime, schedule, run_recorded_block, &(recorded_loop){.loop = &loop, .hook = hook});
    if (runtime->parallel_for)
        runtime->parallel_for(runtime->host, thread_count, run_thread, &loop);
    else
        pc_run_on_thread_pool(thread_count, run_thread, &loop);
    const bool no_thread_had_scratch = loop.status == PYCONV_OK && ranges[0].next < ranges[0].end;
    return no_thread_had_scratch ? PYCONV_NO_MEMORY : loop.status;
}

pyconv_status pc_run_nested_loop(pc_worker *worker, const pc_schedule *schedule, pc_task *task, const void *job) {
    PC_ASSERT(schedule->thread_count <= worker->nested_thread_count);
    const pyconv_status status = pc_parallel_for(worker->runtime, schedule, task, job);
    if (status != PYCONV_OK)
        *worker->status = status;
    return status;
}

int pc_limit_threads(int thread_count, double cycles) {
    const int max_count = pc_min(thread_count, PC_MAX_THREADS);
    const double useful_count = cycles / MIN_CYCLES_PER_THREAD;
    return pc_max(1, useful_count >= max_count ? max_count : (int)useful_count);
}
