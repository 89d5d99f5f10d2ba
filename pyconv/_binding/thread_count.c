#include "thread_count.h"

static int default_thread_count = 1;
static _Thread_local pc_thread_override thread_override;

int pyconv_get_num_threads(void) { return default_thread_count; }

void pyconv_set_num_threads(int thread_count) { default_thread_count = thread_count; }

pc_thread_override pc_swap_thread_override(pc_thread_override setting) {
    pc_thread_override previous = thread_override;
    thread_override = setting;
    return previous;
}

typedef struct {
    void (*task)(void *context, int index);
    void *context;
    int task_count;
    int next_index;
} openmp_loop;

static void run_openmp_worker(void *argument) {
    openmp_loop *loop = argument;
    for (int index; (index = __atomic_fetch_add(&loop->next_index, 1, __ATOMIC_RELAXED)) < loop->task_count;)
        loop->task(loop->context, index);
}

// Requests the full thread count even for fewer tasks: an OpenMP runtime terminates the threads that a region omits.
static void openmp_parallel_for(void *host, int task_count, void (*task)(void *, int), void *context) {
    void (*gomp_parallel)(void (*)(void *), void *, unsigned, unsigned) = host;
    openmp_loop loop = {.task = task, .context = context, .task_count = task_count};
    gomp_parallel(run_openmp_worker, &loop, thread_override.thread_count, 0);
}

pyconv_runtime pc_get_current_runtime(void) {
    pc_thread_override setting = thread_override;
    return (pyconv_runtime){
        .threads = setting.thread_count ? setting.thread_count : default_thread_count,
        .parallel_for = setting.gomp_parallel ? openmp_parallel_for : NULL,
        .host = (void *)setting.gomp_parallel,
    };
}
