// Fault injection: makes each allocation and each thread creation fail in turn. The call must then return an error
// or the correct result, and must not leak. The linker's --wrap redirects the library's calls here.
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>

#include "api/diagnostics.h"
#include "test_case.h"

enum { CASE_COUNT = 5 * KIND_COUNT, THREAD_COUNT = 3, MAX_THREAD_COUNT = 8, MAX_COST = 3000000 };
enum { TRANSPOSED_CASE_COUNT = 4, MAX_TRANSPOSED_COST = 300000 };

// ---- Wrappers

// An allocation fails if its index, counted from the last reset, is in [first_failing_index, last_failing_index].
static atomic_int allocation_count;
static atomic_int first_failing_index = INT_MAX;
static atomic_int last_failing_index;
static atomic_int live_block_count;
static _Thread_local void *last_allocated_block;

static atomic_int remaining_thread_creations = INT_MAX;
static atomic_int failed_thread_creations;

static bool should_fail_allocation(void) {
    const int index = allocation_count++;
    return index >= first_failing_index && index <= last_failing_index;
}

static void *record_allocation(void *block) {
    if (block)
        live_block_count++;
    last_allocated_block = block;
    return block;
}

__typeof__(malloc) __real_malloc;
__typeof__(calloc) __real_calloc;
__typeof__(posix_memalign) __real_posix_memalign;
__typeof__(free) __real_free;
__typeof__(pthread_setspecific) __real_pthread_setspecific;
__typeof__(pthread_create) __real_pthread_create;

void *__wrap_malloc(size_t size) { return should_fail_allocation() ? NULL : record_allocation(__real_malloc(size)); }

void *__wrap_calloc(size_t count, size_t size) {
    return should_fail_allocation() ? NULL : record_allocation(__real_calloc(count, size));
}

int __wrap_posix_memalign(void **block, size_t alignment, size_t size) {
    if (should_fail_allocation() || __real_posix_memalign(block, alignment, size))
        return ENOMEM;
    return record_allocation(*block) ? 0 : ENOMEM;
}

void __wrap_free(void *block) {
    if (block)
        live_block_count--;
    __real_free(block);
}

// The sanitizer's calls are wrapped too. Only the library's calls store the block that was just allocated.
int __wrap_pthread_setspecific(pthread_key_t key, const void *value) {
    if (value && value == last_allocated_block && should_fail_allocation())
        return ENOMEM;
    return __real_pthread_setspecific(key, value);
}

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*start)(void *), void *argument) {
    if (!remaining_thread_creations) {
        failed_thread_creations++;
        return EAGAIN;
    }
    remaining_thread_creations--;
    return __real_pthread_create(thread, attributes, start, argument);
}

// ---- Allocation failures

// A new thread starts without scratch memory, and frees all of it on exit.
static void run_on_new_thread(void *(*start)(void *), void *argument) {
    pthread_t thread;
    EXPECT(!pthread_create(&thread, NULL, start, argument), "pthread_create failed");
    EXPECT(!pthread_join(thread, NULL), "pthread_join failed");
}

typedef struct {
    void (*task)(void *context, int index);
    void *context;
    int index;
} task_call;

static void *run_task(void *argument) {
    const task_call *call = argument;
    call->task(call->context, call->index);
    return NULL;
}

// A pyconv_parallel_for that runs one thread at a time, so that the order of allocations is deterministic.
static void run_tasks_serially(void *host, int count, void (*task)(void *context, int index), void *context) {
    (void)host;
    for (int index = count - 1; index > 0; index--)
        run_on_new_thread(run_task, &(task_call){.task = task, .context = context, .index = index});
    task(context, 0);
}

typedef struct {
    const test_case *test;
    int thread_count;
    int first_failing_index, last_failing_index;
    // The results.
    pyconv_status status;
    int allocation_count;
} faulty_run;

static void *run_with_faults(void *argument) {
    faulty_run *run = argument;
    const test_case *test = run->test;
    const pyconv_runtime runtime = {.threads = run->thread_count, .parallel_for = run_tasks_serially};
    test_result result = create_result(test);
    pyconv_cache *cache = NULL;

    allocation_count = 0;
    first_failing_index = run->first_failing_index;
    last_failing_index = run->last_failing_index;
    run->status = pyconv_cache_create(&cache);
    if (run->status == PYCONV_OK)
        run->status = run_test_case(test, &result, cache, &runtime);
    run->allocation_count = allocation_count;
    first_failing_index = INT_MAX;

    pyconv_status status = run->status;
    // A retry on the same thread, with the same cache, must succeed.
    if (status == PYCONV_NO_MEMORY)
        status = run_test_case(test, &result, cache, &runtime);
    if (!is_unsupported_shape(test, status))
        expect_correct_result(test, status, &result);
    pyconv_cache_destroy(cache);
    free_result(&result);
    return NULL;
}

static int error_count;
static int recovery_count;

// With PERSISTENT, every allocation after the first failure fails too.
typedef enum { TRANSIENT, PERSISTENT } failure_mode;

static void test_allocation_failures(const test_case *test, int thread_count, failure_mode mode) {
    for (int index = 0;; index++) {
        faulty_run run = {
            .test = test,
            .thread_count = thread_count,
            .first_failing_index = index,
            .last_failing_index = mode == PERSISTENT ? INT_MAX : index,
        };
        const int initial_block_count = live_block_count;
        run_on_new_thread(run_with_faults, &run);
        expect_true(test, live_block_count == initial_block_count, "a block leaked");
        if (run.allocation_count <= index) {
            expect_true(test, run.status != PYCONV_NO_MEMORY, "PYCONV_NO_MEMORY, but no allocation failed");
            return;
        }
        error_count += run.status == PYCONV_NO_MEMORY;
        recovery_count += run.status == PYCONV_OK;
    }
}

static void test_each_failure_mode(const test_case *test) {
    test_allocation_failures(test, 1, TRANSIENT);
    test_allocation_failures(test, THREAD_COUNT, TRANSIENT);
    test_allocation_failures(test, 1, PERSISTENT);
    test_allocation_failures(test, THREAD_COUNT, PERSISTENT);
}

// Each method fills the cache in its own way: with packings, child caches or gathered weights.
static void test_transposed_methods(void) {
    for (int seed = 0; seed < TRANSPOSED_CASE_COUNT; seed++) {
        test_case test = create_cached_transposed_case(seed, MAX_TRANSPOSED_COST);
        const char *name;
        for (int method = 0; (name = pc_get_method_name(PC_GRAD_INPUT, method)); method++) {
            if (!supports_ungrouped_layers(name))
                continue;
            EXPECT(pc_force_method(PC_GRAD_INPUT, name) == PYCONV_OK, "pc_force_method failed for %s", name);
            test_each_failure_mode(&test);
        }
        free_test_case(&test);
    }
    pc_force_method(PC_GRAD_INPUT, NULL);
}

// ---- Thread creation failures

// The thread pool never shrinks, so each iteration allows one more thread and fails the next.
static void test_thread_creation_failures(void) {
    const pyconv_runtime runtime = {.threads = MAX_THREAD_COUNT};
    int seed = 0;
    for (int thread_count = 1; thread_count < MAX_THREAD_COUNT; thread_count++) {
        remaining_thread_creations = thread_count > 1 ? 1 : 0;
        failed_thread_creations = 0;
        for (; !failed_thread_creations; seed++) {
            EXPECT(seed < 10 * CASE_COUNT, "the thread pool did not try to grow beyond %d threads", thread_count);
            test_case test = create_test_case(seed, MAX_COST);
            test_result result = create_result(&test);
            const pyconv_status status = run_test_case(&test, &result, NULL, &runtime);
            if (!is_unsupported_shape(&test, status))
                expect_correct_result(&test, status, &result);
            free_result(&result);
            free_test_case(&test);
        }
    }
}

int main(void) {
    for (int seed = 0; seed < CASE_COUNT; seed++) {
        test_case test = create_test_case(seed, MAX_COST);
        test_each_failure_mode(&test);
        free_test_case(&test);
    }
    test_transposed_methods();
    EXPECT(error_count && recovery_count, "allocation failures gave %d errors and %d recoveries, expected some of each",
           error_count, recovery_count);
    test_thread_creation_failures();
    printf("%d allocation failures gave an error, and %d the correct result\n", error_count, recovery_count);
    printf("faults: %d passed, 0 failed\n", error_count + recovery_count + MAX_THREAD_COUNT - 1);
}
