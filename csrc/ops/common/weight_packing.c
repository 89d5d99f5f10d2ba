#include "ops/common/weight_packing.h"

#include "ops/common/input_packing.h"
#include "runtime/trace.h"

typedef struct {
    const pc_conv_job *job;
    real *dst;
} packing_job;

static pyconv_status run_panel(const void *argument, int64_t panel, pc_worker *worker) {
    const packing_job *context = argument;
    const pc_weight_packing *packing = &context->job->plan->packing;
    packing->pack_panel(context->job, panel, context->dst + panel * packing->panel_size, worker);
    return PYCONV_OK;
}

static pyconv_status pack_panels(const pc_conv_job *job, real *dst, const pyconv_runtime *runtime) {
    if (!dst)
        return PYCONV_NO_MEMORY;
    pc_trace("weight_packing");
    const pc_weight_packing *packing = &job->plan->packing;
    const double cycles = pc_tuning.stream_vector_cycles * packing->panel_count * pc_count_vectors(packing->panel_size);
    const pc_schedule schedule = {
        .block_count = packing->panel_count,
        .thread_count = pc_limit_threads(job->plan->schedule.thread_count, cycles),
        .scratch = packing->scratch,
    };
    return pc_parallel_for(runtime, &schedule, run_panel, &(packing_job){.job = job, .dst = dst});
}

static size_t get_packed_bytes(const pc_weight_packing *packing) {
    return (pc_saturating_mul(packing->panel_count, packing->panel_size) + PC_OVERREAD) * sizeof(real);
}

// Leaves `*slot` null if the cache does not keep this packing.
static pyconv_status pack_into_cache(const pc_conv_job *job, const pyconv_runtime *runtime, pc_cache_slot **slot) {
    const pc_weight_packing *packing = &job->plan->packing;
    pyconv_cache *cache = job->conv->cache;
    pc_weight_key key = packing->key;
    key.packer = (const void *)(uintptr_t)packing->pack_panel;
    *slot = pc_find_packing(cache, &key);
    if (*slot)
        return PYCONV_OK;
    pc_cache_slot *admitted = pc_admit_packing(cache, &key, get_packed_bytes(packing), job->conv->x.shape);
    if (!admitted)
        return PYCONV_OK;
    const pyconv_status status = pack_panels(job, pc_get_packed_data(admitted), runtime);
    pc_commit_packing(cache, admitted, status == PYCONV_OK);
    if (status == PYCONV_OK)
        *slot = admitted;
    return status;
}

pyconv_status pc_pack_weights(pc_conv_job *job, const pyconv_runtime *runtime, pc_weight_storage *storage) {
    if (!job->plan->packing.pack_panel)
        return PYCONV_OK;
    if (job->conv->cache)
        PC_TRY(pack_into_cache(job, runtime, &storage->slot));
    if (storage->slot) {
        job->packed_weights = pc_get_packed_data(storage->slot);
        return PYCONV_OK;
    }
    storage->scratch = pc_acquire_scratch(get_packed_bytes(&job->plan->packing));
    job->packed_weights = storage->scratch;
    return pack_panels(job, storage->scratch, runtime);
}

void pc_pack_gemm_panel(real *dst, const pc_conv *conv, int64_t channel, int64_t width) {
    const pyconv_tensor weight = pc_get_group_weights(conv, channel / pc_count_group_outputs(conv));
    pc_region region = pc_make_region(weight.shape);
    region.start[PC_N] = channel % pc_count_group_outputs(conv);
    region.count[PC_N] = width;
    const pc_view view = pc_make_tap_major_view(dst, weight.shape, width);
    pc_load_padded(&view, &weight, PYCONV_ZEROS, &region);
}

// A tensor has one axis for both groups and their filters, so the shorter of the two becomes a loop.
static void copy_weights(const pc_conv *conv, const pc_view *view, bool stores) {
    const int64_t filter_count = pc_count_group_outputs(conv);
    pc_loop loop = {
        .count = conv->groups, .dst_stride = filter_count * view->strides[PC_N], .src_stride = conv->group_stride};
    pyconv_tensor weights = conv->weight;
    pc_view packed = *view;
    if (filter_count < conv->groups) {
        weights.shape[PC_N] = loop.count;
        weights.strides[PC_N] = loop.src_stride;
        packed.strides[PC_N] = loop.dst_stride;
        loop = (pc_loop){
            .count = filter_count, .dst_stride = view->strides[PC_N], .src_stride = conv->weight.strides[PC_N]};
    }
    for (int64_t i = 0; i < loop.count; i++) {
        weights.data = (char *)conv->weight.data + i * loop.src_stride;
        packed.data = view->data + i * loop.dst_stride;
        if (stores)
            pc_store(&weights, &packed);
        else
            pc_load(&packed, &weights);
    }
}

void pc_load_weights(const pc_view *dst, const pc_conv *src) { copy_weights(src, dst, false); }

void pc_store_weights(const pc_conv *dst, const pc_view *src) { copy_weights(dst, src, true); }

static void pack_planar_weights(const pc_conv_job *job, int64_t panel, real *dst, pc_worker *worker) {
    (void)panel;
    (void)worker;
    const int64_t *shape = job->conv->weight.shape;
    const pc_view view = pc_make_planar_view(dst, shape, shape[PC_W]);
    pc_load_weights(&view, job->conv);
}

pc_weight_packing pc_plan_planar_weights(const pc_conv *conv) {
    return (pc_weight_packing){
        .pack_panel = pack_planar_weights,
        .panel_count = 1,
        .panel_size = pc_saturating_mul(conv->groups, pc_count_elements(conv->weight.shape)),
    };
}

double pc_estimate_gather_cycles(const pyconv_tensor *weight) {
    const int64_t item_size = pc_get_item_size(weight->type);
    if (weight->strides[PC_N] == item_size)
        return pc_tuning.weight_copy_cycles;
    for (int axis = PC_C; axis < PC_RANK; axis++)
        if (weight->shape[axis] > 1 && pc_abs(weight->strides[axis]) == item_size)
            return pc_tuning.weight_transpose_cycles;
    return 2.5 * PC_LANES; // one value at a time, in short loops that use a part of each cache line
}

double pc_estimate_fetch_cycles(double bytes) {
    const double line_cycles = bytes <= pc_tuning.model_l2_bytes / 2 ? pc_tuning.l2_line_cycles
                               : bytes <= pc_tuning.model_l3_bytes   ? pc_tuning.l3_line_cycles
                                                                     : pc_tuning.memory_line_cycles;
    return bytes / PC_CACHE_LINE * line_cycles;
}
