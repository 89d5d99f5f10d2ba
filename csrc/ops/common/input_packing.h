// Packs the input of one output block into scratch: padded, converted, and in a kernel's layout. No operator copies
// more of its input than that.
#pragma once

#include "kernels/offset_pair.h"
#include "kernels/view.h"
#include "tensor/prologue.h"
#include "tensor/window.h"

// Evenly spaced indices along each axis of a tensor. They may lie in the padding.
typedef struct {
    int64_t start[PC_RANK], step[PC_RANK], count[PC_RANK];
} pc_region;

// The region of that size at the origin, with steps of 1.
PC_INLINE pc_region pc_make_region(const int64_t *count) {
    pc_region region = {.step = {1, 1, 1, 1, 1}};
    memcpy(region.count, count, sizeof region.count);
    return region;
}

void pc_load_padded(const pc_view *dst, const pyconv_tensor *src, pyconv_padding_mode mode, const pc_region *region)
    PC_PER_TARGET(pc_load_padded);

// How one spatial axis is packed. All but the first switch to im2col where a dilation would waste space.
typedef enum {
    PC_PACK_CONTIGUOUS, // every index
    PC_PACK_COMPACT,    // every index, or by phases where the stride skips some
    PC_PACK_PHASES,     // each phase of the stride separately, so that adjacent outputs have adjacent inputs
    PC_PACK_IM2COL,     // each tap separately
} pc_axis_packing;

typedef struct {
    pc_axis_packing axes[3];
    bool planar;
    bool aligned;       // rows, if planar, else pixels, start on whole vectors
    bool padded_stride; // pixels map to every cache set, for kernels that load a few channels of many pixels
} pc_input_format;

// Tap k of output i is in phase k % phase_count, at index i * output_step + k / phase_count * tap_step.
typedef struct {
    int64_t input_step; // in the original axis, from one packed index to the next
    int64_t phase_count, output_step, tap_step;
    int64_t length; // of the longest phase
    ptrdiff_t phase_stride;
} pc_packed_axis;

// Where the taps of a block's outputs are, in a packed buffer or in the input itself.
typedef struct {
    pc_packed_axis axes[3];
    ptrdiff_t strides[PC_RANK];
    ptrdiff_t origin; // the offset of the first value in the buffer
    size_t bytes;     // of the buffer; 0 for unpacked input
} pc_input_layout;

// `size` counts outputs, except at PC_C, where it counts input channels.
pc_input_layout pc_make_input_layout(const pyconv_window *windows, const int64_t *size, pc_input_format format)
    PC_PER_TARGET(pc_make_input_layout);
// The layout of a native tensor that kernels read without packing.
pc_input_layout pc_make_unpacked_layout(const pyconv_window *windows, const pyconv_tensor *x)
    PC_PER_TARGET(pc_make_unpacked_layout);
// Whether no window reaches into the padding.
bool pc_is_unpadded(const pyconv_window *windows, const int64_t *input_shape, const int64_t *output_shape)
    PC_PER_TARGET(pc_is_unpadded);

// Returns the window view of a block, which counts like `size` above. It packs the input into `buffer` first, unless
// the layout is an unpacked one. `prologue` may be null, and otherwise needs a packed, interleaved layout.
pc_view pc_pack_input(const pc_input_layout *layout, real *buffer, const pyconv_tensor *x, const pc_prologue *prologue,
                      const pyconv_window *windows, pyconv_padding_mode mode, const pc_block *block)
    PC_PER_TARGET(pc_pack_input);

// To pack all of `x`, for an output of that shape.
double pc_estimate_packing_cycles(const pyconv_tensor *x, const pyconv_window *windows, const int64_t *output_shape,
                                  pc_input_format format) PC_PER_TARGET(pc_estimate_packing_cycles);

// Whether a tensor is likely to come from main memory. From a cache, prefetching costs more than it gains.
PC_INLINE bool pc_exceeds_caches(const pyconv_tensor *tensor) {
    const size_t bytes = pc_count_elements(tensor->shape) * sizeof(real);
    return bytes > pc_tuning.prefetched_input_l3_share * pc_get_cache_sizes().l3_bytes;
}

// Along a spatial axis (0 to 2): the offset from an output's first tap to its tap k.
PC_INLINE ptrdiff_t pc_get_tap_offset(const pc_input_layout *layout, int axis, int64_t k) {
    const pc_packed_axis *packed = &layout->axes[axis];
    const ptrdiff_t tap_stride = packed->tap_step * layout->strides[PC_D + axis];
    if (packed->phase_count == 1)
        return k * tap_stride;
    return k % packed->phase_count * packed->phase_stride + k / packed->phase_count * tap_stride;
}

// Along a spatial axis: the offset from one output's window to the next one's.
PC_INLINE ptrdiff_t pc_get_window_stride(const pc_input_layout *layout, int axis) {
    return layout->axes[axis].output_step * layout->strides[PC_D + axis];
}

// A view that maps the index of an output to the first tap of its window.
PC_INLINE pc_view pc_make_window_view(const pc_input_layout *layout, real *buffer) {
    return (pc_view){
        .data = buffer + layout->origin,
        .strides = {layout->strides[PC_N], layout->strides[PC_C], pc_get_window_stride(layout, 0),
                    pc_get_window_stride(layout, 1), pc_get_window_stride(layout, 2)},
    };
}

// Lists each tap's offset in the input (a) and in weights with these strides (b), in row-major order.
void pc_list_taps(const pc_input_layout *layout, const pyconv_window *windows, const ptrdiff_t *weight_strides,
                  pc_offset_pair *taps) PC_PER_TARGET(pc_list_taps);
// Lists the offsets of each row of a block in two views, and returns the row count.
int64_t pc_list_rows(const ptrdiff_t *a_strides, const ptrdiff_t *b_strides, const int64_t *size, pc_offset_pair *rows)
    PC_PER_TARGET(pc_list_rows);
// Lists the offset of each pixel of a block in a view: a GEMM's indirection buffer.
void pc_list_pixels(const ptrdiff_t *strides, const int64_t *size, ptrdiff_t *offsets) PC_PER_TARGET(pc_list_pixels);
