// One target's entries of pc_filter_kernels.
#pragma once

#include "kernels/filter/row_pass.h"
#include "simd/lanes.h"

void pc_reduce_taps(pc_row_reduction reduction, const pc_row_pass *pass, const pc_row_batch *batch)
    PC_PER_TARGET(pc_reduce_taps);
void pc_scan_rows(pc_row_reduction reduction, const pc_scan *scan) PC_PER_TARGET(pc_scan_rows);
void pc_scale_rows(double factor, const pc_row_batch *batch) PC_PER_TARGET(pc_scale_rows);
void pc_shift_rows(int shift, const pc_row_batch *batch) PC_PER_TARGET(pc_shift_rows);
void pc_sum_weighted(const pc_row_pass *pass, const pc_row_batch *batch) PC_PER_TARGET(pc_sum_weighted);
// pc_sum_weighted(), if there is a kernel for so few terms. Returns whether there is.
bool pc_sum_few_taps(const pc_row_pass *pass, const pc_row_batch *batch) PC_PER_TARGET(pc_sum_few_taps);
void pc_compute_gradient(pc_gradient_kind kind, const pc_row_pass *pass, const pc_row_batch *batch)
    PC_PER_TARGET(pc_compute_gradient);
void pc_compute_magnitude(const pc_row_pass *passes, int pass_count, const pc_row_batch *batch)
    PC_PER_TARGET(pc_compute_magnitude);
void pc_divide_rows(const double *row_divisors, const void *column_divisors, const pc_row_batch *batch)
    PC_PER_TARGET(pc_divide_rows);

// Runs its body for each offset `x` of `size` values that together cover `length`. The last may overlap the one before.
#define PC_FOR_TILES(x, length, size)                                                                                  \
    for (int64_t next_ = 0, x = 0; next_ < (length); next_ += (size), x = pc_min(next_, (length) - (size)))
