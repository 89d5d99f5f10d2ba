// The vector operations of the kernels for small windows, which compute a sum or else a maximum.
#pragma once

#include "simd/vector.h"

PC_INLINE vec get_identity(bool is_sum) { return vsplat(is_sum ? 0 : -INFINITY); }
PC_INLINE vec combine_pair(vec a, vec b, bool is_sum) { return is_sum ? a + b : vmax_nan(a, b); }
PC_INLINE vec combine_triple(vec a, vec b, vec c, bool is_sum) { return is_sum ? a + b + c : vmax3_nan(a, b, c); }

// Scales by one axis after the other, which gives exactly 1 for a window of ones. The scales' product would not.
PC_INLINE vec scale_sum(vec sum, bool scales_rows, const real *row_scales, int64_t row, vec column_scale) {
    return (scales_rows ? sum * row_scales[row] : sum) * column_scale;
}
