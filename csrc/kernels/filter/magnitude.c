// The Euclidean norm of weighted sums: a gradient magnitude of any rank.
#include "kernels/filter/kernels.h"

#if PC_IS_FLOAT
#include "kernels/filter/magnitude.h"
#include "kernels/filter/weighted_tile.h"
#include "runtime/trace.h"

vec pc_compute_safe_norm(const vec *components, int count) {
    vec padded[MAX_COMPONENTS] = {0};
    memcpy(padded, components, count * sizeof *components);
    range_check check = {0};
    vec result = compute_norm(padded, MAX_COMPONENTS, &check);
    if (is_in_range(check))
        return result;
    pc_trace("magnitude.rescaled");
    for (int lane = 0; lane < PC_LANES; lane++) {
        if (vabs((vec)check.unsafe_bits)[lane] == 0)
            continue;
        double norm = 0;
        for (int i = 0; i < count; i++)
            norm = hypot(norm, components[i][lane]);
        result[lane] = norm;
    }
    return result;
}

PC_INLINE void compute_components(vec components[][MAX_COMPONENTS], int step_count, const pc_row_pass *passes,
                                  int pass_count, char *const *src, int64_t x) {
    for (int i = 0; i < MAX_COMPONENTS; i++) {
        vec tile[MAX_STEPS][MAX_WIDTH] = {0};
        if (i < pass_count)
            compute_tile(tile, (tile_shape){step_count, 1, .kinds = 1 << PC_DIFFERENCE_1 | 1 << PC_SINGLE_1},
                         &passes[i], src, x);
        PC_UNROLLED (step, step_count)
            components[step][i] = tile[step][0];
    }
}

// `required` are the passes without their optional terms.
PC_INLINE void store_tile(int step_count, const pc_row_pass *passes, const pc_row_pass *required, int pass_count,
                          char *const *src, real *dst, int64_t x) {
    vec components[MAX_STEPS][MAX_COMPONENTS];
    compute_components(components, step_count, required, pass_count, src, x);
    range_check check = {0};
    PC_UNROLLED (step, step_count)
        vstore(dst + x + step * PC_LANES, compute_norm(components[step], MAX_COMPONENTS, &check));
    if (is_in_range(check))
        return;
    compute_components(components, step_count, passes, pass_count, src, x);
    for (int step = 0; step < step_count; step++)
        vstore(dst + x + step * PC_LANES, pc_compute_safe_norm(components[step], pass_count));
}

void pc_compute_magnitude(const pc_row_pass *passes, int pass_count, const pc_row_batch *batch) {
    pc_row_pass required[MAX_COMPONENTS];
    for (int i = 0; i < pass_count; i++) {
        required[i] = passes[i];
        required[i].counts[PC_SINGLE_1] -= passes[i].optional_count;
    }
    for (int64_t row = 0; row < batch->row_count; row++) {
        char *const *src = batch->src + row * passes->row_step;
        if (batch->length >= MAX_STEPS * PC_LANES)
            PC_FOR_TILES (x, batch->length, MAX_STEPS * PC_LANES)
                store_tile(MAX_STEPS, passes, required, pass_count, src, (real *)batch->dst[row], x);
        else
            PC_FOR_TILES (x, batch->length, PC_LANES)
                store_tile(1, passes, required, pass_count, src, (real *)batch->dst[row], x);
    }
}
#endif
