// Weights in the order in which a kernel loads them: packed for one run, or kept in the caller's cache.
#pragma once

#include "kernels/view.h"
#include "ops/common/conv_method.h"
#include "runtime/scratch.h"

// What holds a job's packed weights, until the end of its scope.
typedef struct {
    pc_cache_slot *slot;
    void *scratch;
} pc_weight_storage;

PC_INLINE void pc_release_weights(pc_weight_storage *storage) {
    pc_release_packing(storage->slot);
    pc_release_scoped_scratch(&storage->scratch);
}

#define PC_SCOPED_WEIGHTS(name) __attribute__((cleanup(pc_release_weights))) pc_weight_storage name = {0}

// Sets `job->packed_weights` as the job's plan says.
pyconv_status pc_pack_weights(pc_conv_job *job, const pyconv_runtime *runtime, pc_weight_storage *storage)
    PC_PER_TARGET(pc_pack_weights);

// The packing of all groups' weights as (output channels, input channels, taps).
pc_weight_packing pc_plan_planar_weights(const pc_conv *conv) PC_PER_TARGET(pc_plan_planar_weights);

// Packs (taps, input channels, width) for the output channels from `channel` on, with zeros past the end of their
// group.
void pc_pack_gemm_panel(real *dst, const pc_conv *conv, int64_t channel, int64_t width)
    PC_PER_TARGET(pc_pack_gemm_panel);

// Copy the weights of all groups. In the view, the groups follow each other along the output channels.
void pc_load_weights(const pc_view *dst, const pc_conv *src) PC_PER_TARGET(pc_load_weights);
void pc_store_weights(const pc_conv *dst, const pc_view *src) PC_PER_TARGET(pc_store_weights);

// (taps, input channels, output channels), with `row_stride` values for the last axis.
PC_INLINE pc_view pc_make_tap_major_view(real *data, const int64_t *shape, int64_t row_stride) {
    const int64_t tap_stride = shape[PC_C] * row_stride;
    return (pc_view){
        .data = data,
        .strides = {1, row_stride, shape[PC_H] * shape[PC_W] * tap_stride, shape[PC_W] * tap_stride, tap_stride},
    };
}

// To gather one vector of output channels, for one input channel and tap.
double pc_estimate_gather_cycles(const pyconv_tensor *weight) PC_PER_TARGET(pc_estimate_gather_cycles);
// To stream that much from the level of memory that is likely to hold it.
double pc_estimate_fetch_cycles(double bytes) PC_PER_TARGET(pc_estimate_fetch_cycles);
