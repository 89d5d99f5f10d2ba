// Where a kernel stores one block of results: in the output itself if its layout suits the kernel, else in a scratch
// buffer that is then written back. The bits are the same either way.
#pragma once

#include "kernels/epilogue.h"
#include "kernels/view.h"
#include "ops/common/output.h"

typedef struct {
    pc_view view;
    pc_epilogue epilogue;
    bool buffered;
} pc_output_buffer;

// Makes the bias and the slopes contiguous values of the accumulator type, as the functions below require. That may
// take
// `*scratch`, a PC_SCOPED allocation.
pyconv_status pc_convert_channel_values(pc_output *output, void **scratch) PC_PER_TARGET(pc_convert_channel_values);

// Whether the write-back has a part of the epilogue to apply, even to an unbuffered block.
PC_INLINE bool pc_revisits_output(const pc_output *output) {
    return !pc_is_register_activation(output->activation.kind) || output->adds_residual_last;
}

// The bytes of a block of that size that should stay in cache until the write-back, if it has a buffer of
// `buffer_bytes`.
PC_INLINE size_t pc_get_live_output_bytes(const pc_output *output, const int64_t *size, size_t buffer_bytes) {
    return !buffer_bytes && pc_revisits_output(output) ? pc_count_elements(size) * sizeof(real) : buffer_bytes;
}

// Whether kernels whose lanes run along `axis` can store to the output itself.
bool pc_can_write_unbuffered(const pc_output *output, int axis) PC_PER_TARGET(pc_can_write_unbuffered);

// `scratch` is null to store to the output itself.
pc_output_buffer pc_open_output(const pc_output *output, const pc_block *block, const pc_view *scratch)
    PC_PER_TARGET(pc_open_output);

// For kernels without an epilogue, which only add: `scratch`, of evenly spaced pixels, starts as residual plus bias.
pc_output_buffer pc_open_accumulators(const pc_output *output, const pc_block *block, const pc_view *scratch)
    PC_PER_TARGET(pc_open_accumulators);

// Applies in place what the kernel has left of the epilogue, and stores a scratch buffer.
void pc_write_back(const pc_output_buffer *buffer, const pc_output *output, const pc_block *block)
    PC_PER_TARGET(pc_write_back);

// The whole epilogue and the store, for a planar scratch buffer of bare sums.
void pc_write_back_planar_sums(const pc_view *sums, const pc_output *output, const pc_block *block)
    PC_PER_TARGET(pc_write_back_planar_sums);

// The part of a buffer from its channel `channel` on.
PC_INLINE pc_output_buffer pc_skip_channels(pc_output_buffer buffer, int64_t channel) {
    const ptrdiff_t offset = channel * buffer.view.strides[PC_C];
    buffer.view.data += offset;
    buffer.epilogue = pc_offset_epilogue(buffer.epilogue, channel, offset);
    return buffer;
}

// The stride from each pixel of a block to the next, or 0 if it varies.
ptrdiff_t pc_get_pixel_stride(const ptrdiff_t *strides, const int64_t *size) PC_PER_TARGET(pc_get_pixel_stride);

// The same within one image.
PC_INLINE ptrdiff_t pc_get_plane_pixel_stride(const ptrdiff_t *strides, const int64_t *size) {
    return pc_get_pixel_stride(strides, (int64_t[]){1, 1, size[PC_D], size[PC_H], size[PC_W]});
}
