// For ThreadSanitizer: concurrent callers share the thread pool, a test case's inputs, its plan and its weight cache,
// while the instruction set changes.
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "api/diagnostics.h"
#include "runtime/trace.h"
#include "test_case.h"

enum { CASE_COUNT = 10 * KIND_COUNT, TRANSPOSED_CASE_COUNT = 8, CALLER_COUNT = 4, MAX_COST = 3000000 };

typedef struct {
    const test_case *test;
    const test_plan *plan;
    pyconv_cache *cache;
    int thread_count;
} caller_arguments;

static void *run_caller(void *argument) {
    const caller_arguments *caller = argument;
    const pyconv_runtime runtime = {.threads = caller->thread_count};
    test_result result = create_result(caller->test);
    const pyconv_status status = run_plan(caller->test, caller->plan, &result, caller->cache, &runtime);
    expect_correct_result(caller->test, status, &result);
    free_result(&result);
    return NULL;
}

// Returns false if the test case was skipped, because its algorithm does not support it.
static bool test_concurrent_callers(const test_case *test) {
    // Only this instruction set's kernels are instrumented.
    EXPECT(pyconv_set_isa("portable") == PYCONV_OK, "pyconv_set_isa(\"portable\") failed");
    test_plan plan;
    if (is_unsupported_shape(test, create_plan(test, &plan)))
        return false;
    pyconv_cache *cache;
    EXPECT(pyconv_cache_create(&cache) == PYCONV_OK, "pyconv_cache_create failed");
    if (random_one_in(2))
        usleep(2000); // long enough for the workers to stop spinning and block
    run_caller(&(caller_arguments){.test = test, .plan = &plan, .thread_count = random_int(2, 6)});

    caller_arguments callers[CALLER_COUNT];
    pthread_t threads[CALLER_COUNT];
    for (int i = 0; i < CALLER_COUNT; i++) {
        callers[i] = (caller_arguments){.test = test, .plan = &plan, .cache = cache, .thread_count = random_int(1, 6)};
        EXPECT(!pthread_create(&threads[i], NULL, run_caller, &callers[i]), "pthread_create failed");
    }
    if (random_one_in(4))
        pyconv_set_isa(pyconv_isa_name(0));
    for (int i = 0; i < CALLER_COUNT; i++)
        pthread_join(threads[i], NULL);
    destroy_plan(&plan);
    pyconv_cache_destroy(cache);
    return true;
}

static const char *expected_path;
static atomic_bool has_reached_path;

static void record_path(const char *path) {
    if (!strcmp(path, expected_path))
        has_reached_path = true;
}

// For a `path` that runs only if there are more threads than blocks. Frees `test`.
static void test_many_threads(test_case test, const char *path) {
    EXPECT(pyconv_set_isa("portable") == PYCONV_OK, "pyconv_set_isa(\"portable\") failed");
    test_plan plan;
    expect_true(&test, create_plan(&test, &plan) == PYCONV_OK, "create_plan failed");
    expected_path = path;
    has_reached_path = false;
    pc_current_trace_hook = record_path;
    run_caller(&(caller_arguments){.test = &test, .plan = &plan, .thread_count = 32});
    pc_current_trace_hook = NULL;
    EXPECT(has_reached_path, "seed %d did not reach %s", test.seed, path);
    destroy_plan(&plan);
    free_test_case(&test);
}

int main(void) {
    int pass_count = 0;
    for (int seed = 0; seed < CASE_COUNT; seed++) {
        test_case test = create_test_case(seed, MAX_COST);
        pass_count += test_concurrent_callers(&test);
        free_test_case(&test);
    }
    // These callers also race to add the same child caches.
    for (int seed = 0; seed < TRANSPOSED_CASE_COUNT; seed++) {
        test_case test = create_cached_transposed_case(seed, MAX_COST);
        const char *name;
        for (int method = 0; (name = pc_get_method_name(PC_GRAD_INPUT, method)); method++) {
            if (!supports_ungrouped_layers(name))
                continue;
            EXPECT(pc_force_method(PC_GRAD_INPUT, name) == PYCONV_OK, "pc_force_method failed for %s", name);
            pass_count += test_concurrent_callers(&test);
        }
        free_test_case(&test);
    }
    // One seed for each type. They draw no NaN, prologue or integer operands, which would select other paths.
    for (int seed = 3; seed <= 4; seed++, pass_count += 2) {
        test_many_threads(create_conv_case(seed, PYCONV_WINOGRAD, (int64_t[]){1, 130, 1, 15, 13}, 125, 3),
                          "winograd.stages");
        test_many_threads(create_conv_case(seed, PYCONV_FFT, (int64_t[]){1, 2, 1, 250, 250}, 3, 246),
                          "fft.parallel_transform");
    }
    printf("races: %d passed, 0 failed\n", pass_count);
}
