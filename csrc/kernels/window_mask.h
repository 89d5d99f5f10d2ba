// Masks with one byte for each pixel of an FFT tile, which say what kinds of sample each window contains.
#pragma once

#include "simd/tuning.h"

enum { PC_MASK_NONZERO = 1, PC_MASK_NAN = 2, PC_MASK_PLUS_INFINITY = 4, PC_MASK_MINUS_INFINITY = 8 };

#define PC_MAX_FINITE ((real)(PC_BITS == 32 ? __FLT_MAX__ : __DBL_MAX__))

// mask[i] |= the bits that describe factor * values[i]
void pc_mark_special_values(uint8_t *mask, const real *values, int64_t count, real factor)
    PC_PER_TARGET(pc_mark_special_values);

// mask[i] = min < |samples[i]| <= max
void pc_mark_range(uint8_t *mask, const real *samples, int64_t count, real min, real max) PC_PER_TARGET(pc_mark_range);

// mask[i] = the OR of mask[i + k * stride] for k < window_size, wherever all of those are below `count`. Returns how
// many those are. The mask has PC_VECTOR_BYTES more bytes.
int64_t pc_dilate_mask(uint8_t *mask, int64_t count, int64_t window_size, ptrdiff_t stride)
    PC_PER_TARGET(pc_dilate_mask);

// dst[i] |= src[i] for i < count
void pc_combine_masks(uint8_t *dst, const uint8_t *src, int64_t count) PC_PER_TARGET(pc_combine_masks);

// Sets `pending` for the windows with such a mask that are finite and not all zero. Returns the OR of the masks.
unsigned pc_mark_pending(uint8_t *pending, const uint8_t *mask, int64_t count) PC_PER_TARGET(pc_mark_pending);

// Adds to each result the NaN of its mask, and its infinities if `sums_infinities`.
void pc_add_special_values(real *results, const uint8_t *mask, int64_t count, bool sums_infinities)
    PC_PER_TARGET(pc_add_special_values);

// Moves the windows that are both pending and marked from `pending` to `selected`.
void pc_select_pending(uint8_t *selected, uint8_t *pending, const uint8_t *mask, int64_t count)
    PC_PER_TARGET(pc_select_pending);

// The sum of a mask of zeros and ones.
int64_t pc_count_marked(const uint8_t *mask, int64_t count) PC_PER_TARGET(pc_count_marked);

// dst[i] += src[i] where selected[i]
void pc_merge_selected(real *dst, const real *src, const uint8_t *selected, int64_t count)
    PC_PER_TARGET(pc_merge_selected);

// magnitudes[i] = the largest |src[i + c * stride]| for c < channel_count, or NaN. It loads and stores whole vectors.
void pc_compute_magnitudes(real *magnitudes, const real *src, int64_t count, int64_t channel_count, ptrdiff_t stride)
    PC_PER_TARGET(pc_compute_magnitudes);

// The largest magnitude up to `max`, or 0.
real pc_find_max_up_to(const real *samples, int64_t count, real max) PC_PER_TARGET(pc_find_max_up_to);

// The index of the first finite sample whose magnitude is above `min`, or `count`.
int64_t pc_find_large_value(const real *samples, int64_t count, real min) PC_PER_TARGET(pc_find_large_value);

// values[i] = |samples[i]| <= max ? factor * values[i] : 0. The two may be the same array, and it stores whole vectors.
void pc_scale_up_to(real *values, const real *samples, int64_t count, real max, real factor)
    PC_PER_TARGET(pc_scale_up_to);
