// The filter kernels that this target offers.
#include "kernels/filter/kernels.h"

#if PC_IS_FLOAT
#include "kernels/view.h"

static void load_tensor(const pyconv_tensor *dst, const pyconv_tensor *src) {
    const pc_view view = pc_make_view(dst);
    pc_load(&view, src);
}

static void store_tensor(const pyconv_tensor *dst, const pyconv_tensor *src) {
    const pc_view view = pc_make_view(src);
    pc_store(dst, &view);
}
#endif

#define IS_SIGNED ((real) - 1 < 1)
#define MAX_INTEGER (UINT64_MAX >> (64 - 8 * (sizeof(real) < 8 ? sizeof(real) : 8) + IS_SIGNED))
#define HIGHEST _Generic((real)0, float: INFINITY, double: INFINITY, long double: INFINITY, default: MAX_INTEGER)

static const real identities[] = {
    [PC_ROW_SUM] = 0, [PC_ROW_MAXIMUM] = IS_SIGNED * (-(real)HIGHEST - 1), [PC_ROW_MINIMUM] = HIGHEST};

extern const pc_filter_kernels pc_filter_table PC_PER_TARGET(pc_filter_table);

const pc_filter_kernels pc_filter_table = {
    .type = PC_REAL,
    .lane_count = PC_LANES,
    .identities = {identities, identities + 1, identities + 2},
    .reduce = pc_reduce_taps,
    .scan = pc_scan_rows,
#if PC_HAS_ARITHMETIC
    .scale = pc_scale_rows,
    .sum_weighted = pc_sum_weighted,
    .compute_gradient = pc_compute_gradient,
#endif
#if PC_IS_FIXED_POINT
    .shift = pc_shift_rows,
#endif
#if PC_IS_FLOAT
    .compute_magnitude = pc_compute_magnitude,
    .divide = pc_divide_rows,
    .load = load_tensor,
    .store = store_tensor,
#endif
};
