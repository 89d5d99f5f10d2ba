// The roots of Lp pooling, with a scaled fallback for windows whose powers overflow or underflow.
#include "ops/pool/norm.h"

#include "kernels/elementwise.h"
#include "runtime/trace.h"
#include "tensor/partition.h"

enum { CHUNK_VALUES = 256 };

// A smaller sum of powers may have lost accuracy to underflow.
static const double MIN_SAFE_SUM = PC_BITS == 32 ? 0x1p-90 : 0x1p-950;

// The norm of the window of the output at `position`, scaled by its running maximum as in the reference BLAS nrm2.
static double compute_scaled_norm(const pc_pool_axis *axes, const pyconv_tensor *x, double power,
                                  const int64_t *position) {
    pyconv_tensor window = *x;
    for (int axis = 0; axis < PC_RANK; axis++) {
        const pc_range range = axis < PC_D ? (pc_range){.first = position[axis], .count = 1, .step = 1}
                                           : pc_get_pool_window(&axes[axis - PC_D], position[axis]);
        pc_narrow(&window, axis, range.first, range.step, range.count);
    }
    pc_partition chunks = pc_make_partition(window.shape);
    chunks.block_size[PC_D] = 1;
    chunks.block_size[PC_H] = 1;
    chunks.block_size[PC_W] = pc_min(CHUNK_VALUES, chunks.block_size[PC_W]);
    const int64_t chunk_count = pc_count_blocks(&chunks);
    double max_value = 0;
    double sum = 0;
    for (int64_t i = 0; i < chunk_count; i++) {
        const pc_block chunk = pc_get_block(&chunks, i);
        const pyconv_tensor slice = pc_slice(&window, &chunk);
        real values[CHUNK_VALUES];
        pc_load(&(pc_view){.data = values, .strides = {[PC_W] = 1}}, &slice);
        for (int64_t j = 0; j < chunk.size[PC_W]; j++) {
            const double value = fabs(values[j]);
            if (isinf(value))
                return value;
            if (value > max_value) {
                sum *= pow(max_value / value, power);
                max_value = value;
            }
            if (value > 0)
                sum += pow(value / max_value, power);
        }
    }
    return max_value * pow(sum, 1 / power);
}

void pc_take_norm_roots(const pc_pool_axis *axes, const pyconv_tensor *x, double power, const pc_block *block,
                        const pc_view *sums, bool in_range) {
    const int64_t output_count = pc_count_elements(block->size);
    pc_raise_to_power(sums->data, output_count, 1 / power);
    if (in_range)
        return;
    pc_trace("pool.scaled_norm");
    const double min_safe_norm = pow(MIN_SAFE_SUM, 1 / power);
    pc_partition outputs = pc_make_partition(block->size);
    for (int axis = 0; axis < PC_RANK; axis++)
        outputs.block_size[axis] = 1;
    for (int64_t i = 0; i < output_count; i++) {
        pc_block output = pc_get_block(&outputs, i);
        real *norm = sums->data + pc_get_offset(sums->strides, output.start);
        if (!(*norm < min_safe_norm || isinf(*norm)))
            continue;
        for (int axis = 0; axis < PC_RANK; axis++)
            output.start[axis] += block->start[axis];
        *norm = compute_scaled_norm(axes, x, power, output.start);
    }
}
