// Checks of internal interfaces, for a sanitized build of the portable float32 target.
#include <sanitizer/asan_interface.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "api/dispatch.h"
#include "ops/common/weight_packing.h"
#include "ops/conv/selection.h"
#include "runtime/scratch.h"
#include "runtime/weight_cache.h"
#include "tensor.h"

typedef struct {
    size_t offsets[3], sizes[3];
} buffer_list;

static pyconv_status check_gaps(const void *argument, int64_t index, pc_worker *worker) {
    (void)index;
    const buffer_list *buffers = argument;
    for (int i = 0; i < 3; i++) {
        char *buffer = worker->scratch + buffers->offsets[i];
        EXPECT(!__asan_region_is_poisoned(buffer, buffers->sizes[i]), "buffer %d is poisoned", i);
        EXPECT(__asan_address_is_poisoned(buffer + buffers->sizes[i]), "the byte after buffer %d is accessible", i);
        EXPECT(!i || __asan_address_is_poisoned(buffer - 1), "the byte before buffer %d is accessible", i);
    }
    return PYCONV_OK;
}

static void test_gaps_between_buffers_are_poisoned(void) {
    buffer_list buffers = {.sizes = {64, 100, 4096}};
    pc_schedule schedule = {.block_count = 8, .thread_count = 2};
    for (int i = 0; i < 3; i++)
        buffers.offsets[i] = pc_reserve(&schedule.scratch, buffers.sizes[i]);
    EXPECT(pc_parallel_for(&(pyconv_runtime){.threads = 2}, &schedule, check_gaps, &buffers) == PYCONV_OK,
           "the loop failed");
}

static void test_violated_precondition_aborts(void) {
    const pid_t child = fork();
    if (!child) {
        close(STDERR_FILENO);
        char data[4];
        pc_narrow(&(pyconv_tensor){.data = data, .shape = {1, 1, 1, 1, 4}}, PC_W, 2, 1, 3);
        _Exit(0);
    }
    int status;
    EXPECT(waitpid(child, &status, 0) == child && WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT,
           "no assertion failed");
}

static void test_types_offer_only_their_operators(void) {
    const pc_isa *isa = pc_get_current_isa();
    for (int type = 0; type < PC_DTYPE_COUNT; type++) {
        EXPECT(pc_has_operator(isa, pc_dtypes[type].accumulator, PC_POOL), "type %d has no max pooling", type);
        const bool is_vector_type = type == PYCONV_FLOAT32 || type == PYCONV_FLOAT64;
        EXPECT(pc_has_operator(isa, type, PC_CONV) == is_vector_type, "type %d: wrong support for convolution", type);
    }
}

static void test_invalid_epilogues_are_rejected(void) {
    float values[] = {-1, 0};
    const pyconv_tensor x = {.data = &values[0], .shape = {1, 1, 1, 1, 1}};
    const pyconv_tensor y = {.data = &values[1], .shape = {1, 1, 1, 1, 1}};
    const pyconv_tensor two_slopes = {.data = values, .shape = {1, 2, 1, 1, 1}};
    const pyconv_conv_options options = {.windows = {{1, 1, 1}, {1, 1, 1}, {1, 1, 1}}, .groups = 1};
    pyconv_conv *plan;
    EXPECT(pyconv_conv_create(&options, &x, &x, &plan) == PYCONV_OK, "pyconv_conv_create failed");
    const pyconv_extended_epilogue invalid[] = {
        {.activation = PYCONV_ELU + 1},
        {.activation = PYCONV_CLIP, .beta = NAN},
        {.activation = PYCONV_RELU, .slopes = &x},
        {.activation = PYCONV_LEAKY_RELU, .slopes = &two_slopes},
    };
    for (int i = 0; i < PC_LENGTH(invalid); i++)
        EXPECT(pyconv_conv_run_extended(plan, &x, &x, NULL, &invalid[i], &y, NULL) == PYCONV_INVALID,
               "epilogue %d was accepted", i);
    const pyconv_epilogue without_range = {.activation = PYCONV_CLIP};
    EXPECT(pyconv_conv_run(plan, &x, &x, NULL, &without_range, &y, NULL) == PYCONV_INVALID,
           "a clip without a range was accepted");
    EXPECT(values[1] == 0, "an invalid call wrote its output");
    pyconv_conv_destroy(plan);
}

// ---- Two layers, composed a few rows at a time

enum { HEIGHT = 12, WIDTH = 20, NARROW = 8, WIDE = 48, STEP_ROWS = 3 };

static pyconv_tensor make_image(real *data, int64_t height, int64_t channels) {
    const int64_t shape[] = {1, channels, 1, height, WIDTH};
    const pc_view view = pc_make_interleaved_view(data, shape, channels);
    return pc_make_tensor(&view, shape);
}

static pc_conv make_pointwise_conv(pyconv_tensor x, real *weights, pyconv_tensor y) {
    const int64_t shape[] = {y.shape[PC_C], x.shape[PC_C], 1, 1, 1};
    const pc_view view = pc_make_planar_view(weights, shape, 1);
    return (pc_conv){
        .x = x,
        .weight = pc_make_tensor(&view, shape),
        .groups = 1,
        .windows = {PC_IDENTITY_WINDOW, PC_IDENTITY_WINDOW, PC_IDENTITY_WINDOW},
        .output = {.y = y, .activation.kind = PYCONV_RELU},
    };
}

static void plan_conv(pc_conv_plan *plan, const pc_conv *conv) {
    pc_conv_config config;
    const pc_conv_request request = {.forced_method = "pointwise_nhwc"};
    EXPECT(pc_select_conv(conv, &request, &config) == PYCONV_OK, "pc_select_conv failed");
    pc_plan_conv(plan, conv, &config, 1);
}

static void run_blocks(const pc_conv_job *job, char *scratch) {
    pc_worker worker = {.scratch = scratch, .cached_id = PC_NOTHING_CACHED};
    for (int64_t i = 0; i < job->plan->schedule.block_count; i++)
        EXPECT(job->plan->config.method->steps->run_block(job, i, &worker) == PYCONV_OK, "run_block failed");
}

static void test_layers_compose_block_by_block(void) {
    static real x[HEIGHT * WIDTH * NARROW], weights[2][NARROW * WIDE], whole_intermediate[HEIGHT * WIDTH * WIDE];
    static real expected[HEIGHT * WIDTH * NARROW], actual[HEIGHT * WIDTH * NARROW];
    static real intermediate[STEP_ROWS * WIDTH * WIDE];
    const pyconv_runtime runtime = {.threads = 1};
    for (int i = 0; i < PC_LENGTH(x); i++)
        x[i] = sin(i);
    for (int i = 0; i < 2 * NARROW * WIDE; i++)
        weights[i % 2][i / 2] = cos(3 * i);

    pc_conv_plan plans[2];
    pc_conv convs[2] = {
        make_pointwise_conv(make_image(x, HEIGHT, NARROW), weights[0], make_image(whole_intermediate, HEIGHT, WIDE)),
        make_pointwise_conv(make_image(whole_intermediate, HEIGHT, WIDE), weights[1],
                            make_image(expected, HEIGHT, NARROW)),
    };
    for (int i = 0; i < 2; i++) {
        plan_conv(&plans[i], &convs[i]);
        EXPECT(pc_run_conv_plan(&plans[i], &convs[i], &runtime) == PYCONV_OK, "pc_run_conv_plan failed");
    }

    // Each layer is planned and packed once, for a few rows, and both use one scratch buffer.
    convs[0] =
        make_pointwise_conv(make_image(x, STEP_ROWS, NARROW), weights[0], make_image(intermediate, STEP_ROWS, WIDE));
    convs[1] = make_pointwise_conv(convs[0].output.y, weights[1], make_image(actual, STEP_ROWS, NARROW));
    pc_conv_job jobs[2];
    pc_weight_storage storage[2] = {0};
    for (int i = 0; i < 2; i++) {
        EXPECT(pyconv_cache_create(&convs[i].cache) == PYCONV_OK, "pyconv_cache_create failed");
        plan_conv(&plans[i], &convs[i]);
        jobs[i] = (pc_conv_job){.plan = &plans[i], .conv = &convs[i]};
        EXPECT(pc_pack_weights(&jobs[i], &runtime, &storage[i]) == PYCONV_OK, "pc_pack_weights failed");
    }
    char *scratch = pc_allocate(pc_max(plans[0].schedule.scratch.bytes, plans[1].schedule.scratch.bytes));
    for (int row = 0; row < HEIGHT; row += STEP_ROWS) {
        convs[0].x.data = x + row * WIDTH * NARROW;
        convs[1].output.y.data = actual + row * WIDTH * NARROW;
        run_blocks(&jobs[0], scratch);
        run_blocks(&jobs[1], scratch);
    }
    EXPECT(!memcmp(actual, expected, sizeof actual), "the composed layers differ from the separate ones");
    free(scratch);
    for (int i = 0; i < 2; i++) {
        pc_release_weights(&storage[i]);
        pyconv_cache_destroy(convs[i].cache);
    }
}

// ---- The bound on packed weights

enum { KEY_COUNT = 40, CALLS_PER_KEY = 4, SMALL_BYTES = 64, LARGE_BYTES = 2 << 20 };

typedef struct {
    pyconv_cache *cache;
    size_t packing_bytes;
    int packing_count;
    void *packings[KEY_COUNT * CALLS_PER_KEY]; // every admitted buffer, freed or not
} cache_fixture;

static cache_fixture create_cache_fixture(size_t packing_bytes) {
    cache_fixture fixture = {.packing_bytes = packing_bytes};
    EXPECT(pyconv_cache_create(&fixture.cache) == PYCONV_OK, "pyconv_cache_create failed");
    return fixture;
}

// Finds or admits the packing of one input size. Returns null if it is not admitted.
static pc_cache_slot *acquire_packing(cache_fixture *fixture, int key_index) {
    const pc_weight_key key = {.parameters = {key_index}};
    const int64_t input_shape[PC_RANK] = {1, 1, 1, 1, key_index + 1};
    pc_cache_slot *slot = pc_find_packing(fixture->cache, &key);
    if (!slot && (slot = pc_admit_packing(fixture->cache, &key, fixture->packing_bytes, input_shape))) {
        EXPECT(fixture->packing_count < PC_LENGTH(fixture->packings), "too many packings were admitted");
        int *data = pc_get_packed_data(slot);
        *data = key_index;
        fixture->packings[fixture->packing_count++] = data;
        pc_commit_packing(fixture->cache, slot, true);
    }
    EXPECT(!slot || *(int *)pc_get_packed_data(slot) == key_index, "key %d has another key's data", key_index);
    return slot;
}

// AddressSanitizer poisons freed buffers, and its quarantine keeps their addresses from being reused.
static int count_live_packings(const cache_fixture *fixture) {
    int live_count = 0;
    for (int i = 0; i < fixture->packing_count; i++)
        live_count += !__asan_address_is_poisoned(fixture->packings[i]);
    return live_count;
}

// Each key recurs, so it must be admitted, by eviction once the cache is full.
static void admit_keys(cache_fixture *fixture, int first_index, int end_index) {
    for (int key_index = first_index; key_index < end_index; key_index++) {
        for (int call = 1; call <= CALLS_PER_KEY; call++) {
            pc_cache_slot *slot = acquire_packing(fixture, key_index);
            EXPECT(slot || call < CALLS_PER_KEY, "key %d is not admitted after %d calls", key_index, call);
            pc_release_packing(slot);
            const int live_count = count_live_packings(fixture);
            EXPECT(live_count <= 4, "%d packings are live at key %d, expected at most 4", live_count, key_index);
        }
    }
}

static void test_packing_count_is_bounded(void) {
    const size_t sizes[] = {SMALL_BYTES, LARGE_BYTES};
    for (int i = 0; i < PC_LENGTH(sizes); i++) {
        cache_fixture fixture = create_cache_fixture(sizes[i]);
        admit_keys(&fixture, 0, KEY_COUNT);
        pyconv_cache_destroy(fixture.cache);
        EXPECT(count_live_packings(&fixture) == 0, "pyconv_cache_destroy left a packing allocated");
    }
}

static void test_packing_in_use_is_not_evicted(void) {
    cache_fixture fixture = create_cache_fixture(SMALL_BYTES);
    pc_cache_slot *slot = acquire_packing(&fixture, 0);
    EXPECT(slot, "the first packing is not admitted");
    const int *data = pc_get_packed_data(slot);
    for (int key_index = 1; key_index < KEY_COUNT; key_index++) {
        for (int call = 0; call < CALLS_PER_KEY; call++)
            pc_release_packing(acquire_packing(&fixture, key_index));
        EXPECT(!__asan_address_is_poisoned(data), "key %d freed the packing in use", key_index);
        EXPECT(pc_get_packed_data(slot) == data && *data == 0, "key %d replaced the packing in use", key_index);
    }
    pc_release_packing(slot);
    admit_keys(&fixture, KEY_COUNT, KEY_COUNT + PC_MAX_PACKINGS);
    EXPECT(__asan_address_is_poisoned(data), "the packing is not evicted after its release");
    pyconv_cache_destroy(fixture.cache);
}

static void test_alternating_keys_are_packed_once(void) {
    enum { WARMUP_ROUNDS = 3, ROUND_COUNT = 100 };
    const size_t sizes[] = {SMALL_BYTES, LARGE_BYTES};
    for (int i = 0; i < PC_LENGTH(sizes); i++) {
        cache_fixture fixture = create_cache_fixture(sizes[i]);
        for (int round = 0; round < ROUND_COUNT; round++) {
            for (int key_index = 0; key_index < PC_MAX_PACKINGS; key_index++) {
                pc_cache_slot *slot = acquire_packing(&fixture, key_index);
                EXPECT(slot || round < WARMUP_ROUNDS, "key %d is not cached in round %d", key_index, round);
                pc_release_packing(slot);
            }
        }
        EXPECT(fixture.packing_count == PC_MAX_PACKINGS, "%d keys were packed %d times", PC_MAX_PACKINGS,
               fixture.packing_count);
        pyconv_cache_destroy(fixture.cache);
    }
}

int main(void) {
    test_violated_precondition_aborts();
    test_gaps_between_buffers_are_poisoned();
    test_types_offer_only_their_operators();
    test_invalid_epilogues_are_rejected();
    test_layers_compose_block_by_block();
    test_packing_count_is_bounded();
    test_packing_in_use_is_not_evicted();
    test_alternating_keys_are_packed_once();
    printf("internals: 8 passed, 0 failed\n");
}
