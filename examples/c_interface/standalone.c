// A C program without Python that runs a layer and its weight gradient on its own threads.
// From the repository's root:
//
//     make -C csrc
//     cc -Ipyconv/include examples/c_interface/standalone.c build/c/libpyconv.a -pthread -lm && ./a.out
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "pyconv.h"

enum { THREAD_COUNT = 4, CHANNEL_COUNT = 16, IMAGE_SIZE = 64 };

typedef struct {
    void (*task)(void *context, int index);
    void *context;
    int index;
} worker_job;

static void *run_job(void *argument) {
    const worker_job *job = argument;
    job->task(job->context, job->index);
    return NULL;
}

// A framework would submit the tasks to its thread pool here. `count` is at most the runtime's `threads`.
static void parallel_for(void *host, int count, void (*task)(void *context, int index), void *context) {
    pthread_t threads[THREAD_COUNT];
    worker_job jobs[THREAD_COUNT];
    int started_count = 0;
    for (int i = 0; i < count; i++) {
        jobs[i] = (worker_job){.task = task, .context = context, .index = i};
        if (pthread_create(&threads[started_count], NULL, run_job, &jobs[i]) == 0)
            started_count++;
        else
            task(context, i);
    }
    while (started_count)
        pthread_join(threads[--started_count], NULL);
    *(int *)host += count;
}

static void check_status(pyconv_status status) {
    if (status == PYCONV_OK)
        return;
    fprintf(stderr, "pyconv: %s\n", pyconv_status_text(status));
    exit(1);
}

// Allocates a contiguous NCHW or OIHW array of ones.
static pyconv_tensor make_ones(int64_t outer_count, int64_t channel_count, int64_t size) {
    const int64_t item_size = sizeof(float);
    const int64_t plane_bytes = size * size * item_size;
    float *data = malloc(outer_count * channel_count * plane_bytes);
    if (!data)
        check_status(PYCONV_NO_MEMORY);
    for (int64_t i = 0; i < outer_count * channel_count * size * size; i++)
        data[i] = 1;
    return (pyconv_tensor){
        .data = data,
        .type = PYCONV_FLOAT32,
        .shape = {outer_count, channel_count, 1, size, size},
        .strides = {channel_count * plane_bytes, plane_bytes, plane_bytes, size * item_size, item_size}};
}

int main(void) {
    const pyconv_tensor x = make_ones(1, CHANNEL_COUNT, IMAGE_SIZE);
    const pyconv_tensor weight = make_ones(CHANNEL_COUNT, CHANNEL_COUNT, 3);
    const pyconv_tensor y = make_ones(1, CHANNEL_COUNT, IMAGE_SIZE);
    const pyconv_window identity = {.kernel = 1, .stride = 1, .dilation = 1};
    const pyconv_window window = {.kernel = 3, .stride = 1, .dilation = 1, .before = 1, .after = 1};
    const pyconv_conv_options options = {.windows = {identity, window, window}, .groups = 1, .type = PYCONV_FLOAT32};
    int task_count = 0;
    const pyconv_runtime runtime = {.threads = THREAD_COUNT, .parallel_for = parallel_for, .host = &task_count};

    pyconv_conv *plan;
    check_status(pyconv_conv_create(&options, &x, &weight, &plan));
    check_status(pyconv_conv_run(plan, &x, &weight, NULL, &(pyconv_epilogue){.activation = PYCONV_RELU}, &y, &runtime));
    // With an output gradient of ones, each weight's gradient is the number of input pixels that it multiplies.
    check_status(pyconv_conv_grad_weight(plan, &x, &x, &weight, &runtime));
    pyconv_conv_destroy(plan);

    const float corner = *(float *)y.data;
    const float gradient = *(float *)weight.data;
    printf("corner %g, gradient %g, on %s in %d tasks\n", corner, gradient, pyconv_get_isa(), task_count);
    free(x.data);
    free(weight.data);
    free(y.data);
    return !(lroundf(corner) == 4 * CHANNEL_COUNT && lroundf(gradient) == (IMAGE_SIZE - 1) * (IMAGE_SIZE - 1) &&
             task_count > 1);
}
