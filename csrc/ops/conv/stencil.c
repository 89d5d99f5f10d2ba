// Convolution by the stencil kernel: depthwise layers, layers of few channels, and image filters.
#include "ops/common/blocking.h"
#include "ops/common/stencil_plan.h"
#include "ops/common/weight_packing.h"
#include "ops/conv/methods.h"
#include "runtime/scratch.h"

// The methods' variants: what the lanes run over.
typedef enum {
    PIXELS, // of one output channel, which may sum several input channels
    ROWS,   // pixels and channels alike, which all have the same kernel
} lane_mapping;

enum { PACKED, UNPACKED };

typedef struct {
    pc_partition partition;
    pc_input_layout input_layouts[2]; // PACKED and UNPACKED
    bool unbuffered, reads_unpacked;
    struct {
        size_t stencil_plans, taps[2], input, output;
    } offsets;
} method_state;

PC_METHOD_STATE(method_state)

static lane_mapping get_mapping(const pc_conv_plan *plan) { return plan->config.method->variant; }

static pc_input_format get_input_format(lane_mapping mapping) {
    return (pc_input_format){
        .axes = {PC_PACK_COMPACT, PC_PACK_COMPACT, PC_PACK_PHASES},
        .planar = mapping == PIXELS,
        .aligned = mapping != ROWS,
    };
}

static int64_t get_pixel_size(const pc_conv *conv, lane_mapping mapping) { return mapping == ROWS ? conv->groups : 1; }

static bool has_shared_kernel(const pc_conv *conv) {
    return pc_has_one_channel_per_group(conv) && conv->groups > 1 && !conv->group_stride && !conv->output.bias.data;
}

// Each tap of a row loads the input again, so a wide kernel repays packing it into aligned rows.
static bool reads_unpacked(const pc_conv *conv, lane_mapping mapping) {
    return pc_can_read_unpacked(get_pixel_size(conv, mapping), &conv->x, conv->windows) &&
           conv->windows[2].kernel * pc_count_group_outputs(conv) <= 8 * conv->windows[2].stride;
}

static double estimate_cycles(const pc_conv *conv, pc_conv_config *config) {
    // The two tap lists have an entry for each term. A GEMM lists only one input channel's.
    if (pc_count_group_inputs(conv) > 1 &&
        pc_count_terms(conv) > PC_SCRATCH_LIMIT / 4 / (int64_t)sizeof(pc_offset_pair))
        return INFINITY;
    const lane_mapping mapping = config->method->variant;
    const int64_t *shape = conv->output.y.shape;
    const int64_t channels = shape[PC_C];
    const int64_t width = shape[PC_W];
    const int64_t row_vectors =
        mapping == PIXELS ? channels * pc_count_vectors(width) : pc_count_vectors(width * channels);
    const double vector_count = (double)(pc_count_pixels(shape) / width) * row_vectors;
    const double term_count = pc_count_terms(conv);
    const double term_cycles = pc_estimate_stencil_cycles(conv->windows, shape);
    double cycles = vector_count * (term_count * term_cycles + pc_tuning.stencil_store_cycles);
    const double packing_share = reads_unpacked(conv, mapping) ? pc_tuning.stencil_border_share : 1;
    cycles += packing_share * pc_estimate_packing_cycles(&conv->x, conv->windows, shape, get_input_format(mapping));
    cycles += vector_count / pc_count_vectors(width * get_pixel_size(conv, mapping)) *
              pc_estimate_partial_store_cycles(width * get_pixel_size(conv, mapping));
    const bool planar = mapping == PIXELS;
    const double miss_cycles =
        term_count > pc_tuning.stencil_max_l1_terms ? term_count * pc_tuning.stencil_miss_cycles : 0;
    if (planar)
        cycles += pc_tuning.stencil_plane_cycles * shape[PC_N] * channels * shape[PC_D] + vector_count * miss_cycles;
    if (planar == pc_is_channels_last(&conv->output.y))
        cycles += pc_estimate_copy_cycles(shape, !planar, planar);
    return cycles;
}

static pc_view make_packed_view(const pc_conv_job *job, const real *data) {
    const int64_t *shape = job->conv->weight.shape;
    return pc_make_planar_view((real *)data, shape, shape[PC_W]);
}

static size_t get_buffer_bytes(const method_state *state, const int64_t *block_size) {
    return state->unbuffered ? 0 : pc_count_elements(block_size) * sizeof(real);
}

static bool fits_cache(const void *context, const int64_t *block_size) {
    const pc_conv_job *job = context;
    const method_state *state = get_state(job->plan);
    const double share = state->reads_unpacked ? pc_tuning.stencil_unpacked_l2_share : pc_tuning.stencil_l2_share;
    // A large kernel has large halos, which only a larger block makes up for.
    const size_t halo_bytes = pc_tuning.stencil_bytes_per_tap * pc_count_taps(job->conv->windows);
    const size_t max_bytes =
        pc_min(pc_max(pc_get_l2_bytes(share), halo_bytes), pc_get_l2_bytes(pc_tuning.stencil_max_l2_share));
    const pc_input_layout layout =
        pc_make_block_layout(job->conv, block_size, get_input_format(get_mapping(job->plan)));
    return layout.bytes +
               pc_get_live_output_bytes(&job->conv->output, block_size, get_buffer_bytes(state, block_size)) <=
           max_bytes;
}

static void plan_blocks(pc_conv_plan *plan, const pc_conv *conv) {
    method_state *state = get_state(plan);
    const lane_mapping mapping = get_mapping(plan);
    const pyconv_tensor *y = &conv->output.y;
    const int64_t group_outputs = pc_count_group_outputs(conv);
    state->unbuffered = pc_can_write_unbuffered(&conv->output, mapping == PIXELS ? PC_W : PC_C) &&
                        (mapping != ROWS || y->strides[PC_W] == y->shape[PC_C] * (ptrdiff_t)sizeof(real));
    state->reads_unpacked = reads_unpacked(conv, mapping);

    pc_partition *partition = &state->partition;
    *partition = pc_make_partition(y->shape);
    const bool interleaved = pc_is_channels_last(&conv->x) || pc_is_channels_last(y);
    pc_limit_halo_overhead(partition, conv->windows, 128 * PC_LANES);
    partition->granularity[PC_H] = PC_STENCIL_ROWS;
    partition->granularity[PC_W] = PC_STENCIL_COLUMNS * PC_LANES;
    partition->granularity[PC_C] = mapping == ROWS ? conv->groups
                                   : interleaved   ? PC_LANES * group_outputs
                                                   : group_outputs;
    partition->preferred_size[PC_C] = pc_is_channels_last(&conv->x) ? 64 * PC_LANES : PC_SPLIT_EARLY;
    pc_fit_blocks(partition, fits_cache, &(pc_conv_job){.plan = plan, .conv = conv});
    pc_balance_blocks(partition, plan->schedule.thread_count);
    plan->schedule.block_count = pc_count_blocks(partition);
    state->input_layouts[PACKED] = pc_make_block_layout(conv, partition->block_size, get_input_format(mapping));
    if (state->reads_unpacked)
        state->input_layouts[UNPACKED] = pc_make_unpacked_layout(conv->windows, &conv->x);

    plan->packing = pc_plan_planar_weights(conv);
}

static void reserve_scratch(pc_conv_plan *plan, const pc_conv *conv) {
    method_state *state = get_state(plan);
    pc_scratch_layout *scratch = &plan->schedule.scratch;
    state->offsets.stencil_plans = pc_reserve(scratch, 2 * sizeof(pc_stencil_plan));
    for (int source = PACKED; source <= state->reads_unpacked; source++)
        state->offsets.taps[source] = pc_reserve(scratch, pc_count_terms(conv) * sizeof(pc_offset_pair));
    state->offsets.input = pc_reserve(scratch, state->input_layouts[PACKED].bytes);
    state->offsets.output = pc_reserve(scratch, get_buffer_bytes(state, state->partition.block_size));
}

// The tap lists grow with the kernel, so each thread builds them in its scratch.
static void plan_stencils(const pc_conv_job *job, char *scratch) {
    const method_state *state = get_state(job->plan);
    const pc_conv *conv = job->conv;
    for (int source = PACKED; source <= state->reads_unpacked; source++) {
        pc_stencil_plan *stencil = (pc_stencil_plan *)(scratch + state->offsets.stencil_plans) + source;
        *stencil = (pc_stencil_plan){.pixel_size = get_pixel_size(conv, get_mapping(job->plan))};
        if (source == UNPACKED && pc_exceeds_caches(&conv->x))
            stencil->prefetch_count = pc_min(4, conv->windows[1].stride * conv->windows[2].stride);
        pc_plan_stencil(stencil, &state->input_layouts[source], conv->windows, conv->output.y.shape,
                        pc_count_group_inputs(conv), make_packed_view(job, NULL).strides,
                        (pc_offset_pair *)(scratch + state->offsets.taps[source]));
    }
}

static void run_region(const pc_conv_job *job, const pc_block *region, int source, char *scratch) {
    const method_state *state = get_state(job->plan);
    const pc_conv *conv = job->conv;
    const bool planar = get_mapping(job->plan) == PIXELS;
    const pc_stencil_plan *stencil = (pc_stencil_plan *)(scratch + state->offsets.stencil_plans) + source;
    const pc_view weights = make_packed_view(job, job->packed_weights);
    const pc_view input =
        pc_pack_block_input(conv, &state->input_layouts[source], scratch + state->offsets.input, region);
    real *buffer_data = (real *)(scratch + state->offsets.output);
    const pc_view buffer = planar ? pc_make_planar_view(buffer_data, region->size, region->size[PC_W])
                                  : pc_make_interleaved_view(buffer_data, region->size, region->size[PC_C]);
    const pc_output_buffer output = pc_open_output(&conv->output, region, state->unbuffered ? NULL : &buffer);
    for (int64_t plane = 0; plane < (planar ? region->size[PC_C] : 1); plane++) {
        pc_view plane_input = input;
        plane_input.data += plane / pc_count_group_outputs(conv) * pc_count_group_inputs(conv) * input.strides[PC_C];
        const pc_output_buffer plane_output = pc_skip_channels(output, plane);
        const real *plane_weights = weights.data + (region->start[PC_C] + plane) * weights.strides[PC_N];
        pc_run_stencil_plan(stencil, &plane_input, plane_weights, &plane_output, region->size);
    }
    pc_write_back(&output, &conv->output, region);
}

static pyconv_status run_block(const void *argument, int64_t index, pc_worker *worker) {
    const pc_conv_job *job = argument;
    const method_state *state = get_state(job->plan);
    const pc_conv *conv = job->conv;
    if (pc_is_first_block(worker))
        plan_stencils(job, worker->scratch);
    pc_block_regions split;
    pc_split_interior(&split, pc_get_block(&state->partition, index), state->reads_unpacked, &conv->x, conv->windows);
    for (int i = 0; i < split.count; i++)
        run_region(job, &split.regions[i], i == 0 && split.has_interior ? UNPACKED : PACKED, worker->scratch);
    return PYCONV_OK;
}

static const pc_conv_steps method_steps = {
    .estimate_cycles = estimate_cycles,
    .plan = plan_blocks,
    .reserve_scratch = reserve_scratch,
    .run_block = run_block,
};

const pc_conv_method pc_stencil_nchw_method = {
    .name = "stencil_nchw",
    .algorithms = PC_ALGORITHM(DEPTHWISE) | PC_ALGORITHM(DIRECT),
    .steps = &method_steps,
    .variant = PIXELS,
};

const pc_conv_method pc_stencil_nhwc_method = {
    .name = "stencil_nhwc",
    .algorithms = PC_ALGORITHM(DEPTHWISE) | PC_ALGORITHM(DIRECT),
    .supports = has_shared_kernel,
    .steps = &method_steps,
    .variant = ROWS,
};
