// Usage: results FIRST_SEED CASE_COUNT MAX_COST ISA...
// Each test case must match the reference on each instruction set, with the same bits on one thread as on three with
// other cache sizes. So must each method, when it is forced. ISA... lists the instruction sets of this CPU, fastest
// first: the library must report exactly these.
#include <string.h>

#include "api/diagnostics.h"
#include "runtime/cpu_caches.h"
#include "runtime/trace.h"
#include "test_case.h"

enum { MAX_METHODS = 32, MIN_CASES_FOR_EVERY_METHOD = 12000 };

// The extremes of what the library accepts from a CPU, and one in between.
static const pc_cache_sizes cache_sizes[] = {
    {.l2_bytes = 256 << 10, .l3_bytes = 4 << 20},
    {.l2_bytes = 1280 << 10, .l3_bytes = 12 << 20},
    {.l2_bytes = 2 << 20, .l3_bytes = 32 << 20},
};

// The accumulators of the filter pipeline that the test cases of a kind must reach.
static struct {
    int kind;
    const char *path;
    atomic_bool has_run;
} filter_paths[] = {
    {FILTER, "filter.int16"}, {FILTER, "filter.uint8"}, {FILTER, "filter.float32"},    {FILTER, "filter.float64"},
    {POOL, "filter.uint8"},   {POOL, "filter.float32"}, {POOL_GRAD, "filter.float32"},
};
static int current_kind;

static void record_filter_path(const char *path) {
    for (int i = 0; i < ARRAY_LENGTH(filter_paths); i++)
        if (filter_paths[i].kind == current_kind && !strcmp(filter_paths[i].path, path))
            filter_paths[i].has_run = true;
}

// Returns false if the test case was skipped, because its algorithm or the forced method does not support it.
static bool check_test_case(const test_case *test, bool is_forced) {
    test_result serial = create_result(test);
    test_result parallel = create_result(test);
    pyconv_cache *cache;
    EXPECT(pyconv_cache_create(&cache) == PYCONV_OK, "pyconv_cache_create failed");
    const pyconv_status serial_status = run_test_case(test, &serial, cache, NULL);
    const bool is_supported =
        is_forced ? serial_status != PYCONV_UNSUPPORTED : !is_unsupported_shape(test, serial_status);
    if (is_supported) {
        expect_correct_result(test, serial_status, &serial);
        const pc_cache_sizes own_sizes = pc_get_cache_sizes();
        pc_set_cache_sizes(cache_sizes[test->seed / KIND_COUNT % PC_LENGTH(cache_sizes)]);
        const pyconv_status parallel_status = run_test_case(test, &parallel, cache, &(pyconv_runtime){.threads = 3});
        pc_set_cache_sizes(own_sizes);
        expect_correct_result(test, parallel_status, &parallel);
        expect_true(test, has_same_bits(&serial.output, &parallel.output),
                    "the thread count or the cache sizes changed the bits");
    }
    pyconv_cache_destroy(cache);
    free_result(&serial);
    free_result(&parallel);
    return is_supported;
}

static test_case make_high_precision_case(test_case test) {
    test.precision = PYCONV_HIGH;
    if (get_output(&test)->view.type == PYCONV_FLOAT32)
        test.tolerance *= 2e-3 / 2e-5; // the two documented bounds
    return test;
}

// Runs a convolution or a gradient again with one method forced, which the seed selects. Few cases suit the stencil and
// depthwise methods, so each depthwise case runs with all of those too, and each pointwise case with the dense ones.
static void check_forced_methods(test_case test, int pass_counts[][MAX_METHODS]) {
    if (is_pooling(test.kind) || test.kind == FILTER)
        return;
    const pc_operator_id id = test.kind == GRAD_INPUT    ? PC_GRAD_INPUT
                              : test.kind == GRAD_WEIGHT ? PC_GRAD_WEIGHT
                                                         : PC_CONV;
    const bool is_depthwise = test.kind == PYCONV_DEPTHWISE;
    const bool is_pointwise = test.kind == PYCONV_POINTWISE;
    if (id == PC_CONV)
        test.kind = PYCONV_AUTO; // the method decides the algorithm
    int method_count = 0;
    while (pc_get_method_name(id, method_count))
        method_count++;
    for (int method = 0; method < method_count; method++) {
        const char *name = pc_get_method_name(id, method);
        const bool suits_case = (is_depthwise && (strstr(name, "depthwise") || strstr(name, "stencil"))) ||
                                (is_pointwise && strstr(name, "dense"));
        if (method != test.seed / KIND_COUNT % method_count && !suits_case)
            continue;
        EXPECT(pc_force_method(id, name) == PYCONV_OK, "pc_force_method failed");
        const test_case forced = strstr(name, "int16") ? make_high_precision_case(test) : test;
        pass_counts[id][method] += check_test_case(&forced, true);
    }
    pc_force_method(id, NULL);
}

static void expect_every_method_ran(int pass_counts[][MAX_METHODS], const char *isa) {
    for (int id = 0; id < PC_OPERATOR_COUNT; id++)
        for (int method = 0; pc_get_method_name(id, method); method++) {
            const char *name = pc_get_method_name(id, method);
            const bool has_kernel = strcmp(name, "depthwise_nchw") || !strncmp(isa, "avx", 3);
            EXPECT(pass_counts[id][method] || !has_kernel, "%s never ran on %s", name, isa);
        }
}

int main(int argc, char **argv) {
    EXPECT(argc > 4, "usage: results FIRST_SEED CASE_COUNT MAX_COST ISA...");
    const int first_seed = atoi(argv[1]);
    const int case_count = atoi(argv[2]);
    const double max_cost = atof(argv[3]);
    const int isa_count = argc - 4;
    char **isa_names = argv + 4;
    for (int isa = 0; isa <= isa_count; isa++) {
        const char *actual = pyconv_isa_name(isa) ?: "null";
        const char *expected = isa_names[isa] ?: "null";
        EXPECT(!strcmp(actual, expected), "pyconv_isa_name(%d) is %s, expected %s", isa, actual, expected);
    }

    int pass_counts[isa_count][KIND_COUNT];
    memset(pass_counts, 0, sizeof pass_counts);
    int method_pass_counts[isa_count][PC_OPERATOR_COUNT][MAX_METHODS];
    memset(method_pass_counts, 0, sizeof method_pass_counts);
    pc_current_trace_hook = record_filter_path;
    for (int seed = first_seed; seed < first_seed + case_count; seed++) {
        // Small test cases are cheap and find most bugs, so few get the full MAX_COST.
        const int divisor = 1 + seed / KIND_COUNT % 100;
        test_case test = create_test_case(seed, 3e4 + max_cost / (divisor * divisor));
        current_kind = test.kind;
        for (int isa = 0; isa < isa_count; isa++) {
            EXPECT(pyconv_set_isa(isa_names[isa]) == PYCONV_OK, "pyconv_set_isa(\"%s\") failed", isa_names[isa]);
            pass_counts[isa][test.kind] += check_test_case(&test, false);
            check_forced_methods(test, method_pass_counts[isa]);
            if (test.kind == PYCONV_AUTO || test.kind == GRAD_INPUT) {
                const test_case high = make_high_precision_case(test);
                check_test_case(&high, false);
            }
        }
        free_test_case(&test);
    }

    for (int i = 0; case_count >= MIN_CASES_FOR_EVERY_METHOD && i < ARRAY_LENGTH(filter_paths); i++)
        EXPECT(filter_paths[i].has_run, "no %s case ran %s", kind_names[filter_paths[i].kind], filter_paths[i].path);
    for (int isa = 0; isa < isa_count; isa++) {
        int total = 0;
        for (int kind = 0; kind < KIND_COUNT; kind++) {
            EXPECT(pass_counts[isa][kind] || case_count < KIND_COUNT, "%s never ran on %s", kind_names[kind],
                   isa_names[isa]);
            total += pass_counts[isa][kind];
        }
        if (case_count >= MIN_CASES_FOR_EVERY_METHOD)
            expect_every_method_ran(method_pass_counts[isa], isa_names[isa]);
        printf("%s: %d passed, 0 failed\n", isa_names[isa], total);
    }
}
