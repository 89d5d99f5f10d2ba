#include "ops/common/write_back.h"

#include "kernels/activation.h"
#include "kernels/elementwise.h"
#include "runtime/scratch.h"
#include "tensor/window.h"

enum { RESIDUAL_CHUNK = 2048 }; // values

static bool is_converted(const pyconv_tensor *values) {
    return !values->data || (pc_is_native(values) && values->strides[PC_C] == sizeof(real));
}

pyconv_status pc_convert_channel_values(pc_output *output, void **scratch) {
    if (is_converted(&output->bias) && is_converted(&output->slopes))
        return PYCONV_OK;
    *scratch = pc_acquire_scratch((output->bias.shape[PC_C] + output->slopes.shape[PC_C]) * sizeof(real));
    if (!*scratch)
        return PYCONV_NO_MEMORY;
    pc_view converted = {.data = *scratch, .strides[PC_C] = 1};
    pyconv_tensor *tensors[] = {&output->bias, &output->slopes};
    for (int i = 0; i < PC_LENGTH(tensors); i++) {
        if (!tensors[i]->data)
            continue;
        pc_load(&converted, tensors[i]);
        *tensors[i] = pc_make_tensor(&converted, tensors[i]->shape);
        converted.data += tensors[i]->shape[PC_C];
    }
    return PYCONV_OK;
}

// Whether the residual can be read at the output's offsets.
static bool has_parallel_residual(const pc_output *output) {
    for (int axis = 0; axis < PC_RANK; axis++)
        if (output->y.shape[axis] > 1 && output->residual.strides[axis] != output->y.strides[axis])
            return false;
    return pc_is_native(&output->residual);
}

bool pc_can_write_unbuffered(const pc_output *output, int axis) {
    const pyconv_tensor *y = &output->y;
    const void *residual = output->residual.data;
    // A residual that is added last must outlive the kernel's stores.
    if (residual && (output->adds_residual_last ? residual == y->data : !has_parallel_residual(output)))
        return false;
    return !output->upsampling && pc_is_native(y) && (y->shape[axis] == 1 || y->strides[axis] == sizeof(real));
}

pc_output_buffer pc_open_output(const pc_output *output, const pc_block *block, const pc_view *scratch) {
    PC_ASSERT(is_converted(&output->bias) && is_converted(&output->slopes));
    PC_ASSERT(scratch || !output->upsampling);
    pc_output_buffer buffer = {.buffered = scratch};
    if (output->bias.data)
        buffer.epilogue.bias = (const real *)output->bias.data + block->start[PC_C];
    if (pc_is_register_activation(output->activation.kind))
        buffer.epilogue.activation = output->activation.kind;
    if (scratch) {
        buffer.view = *scratch;
    } else {
        const size_t output_bytes = pc_count_elements(output->y.shape) * sizeof(real);
        buffer.epilogue.prefetches_output = output_bytes > pc_get_l2_bytes(pc_tuning.prefetched_output_l2_share);
        buffer.view = pc_make_view(&output->y);
        buffer.view.data += pc_get_offset(buffer.view.strides, block->start);
    }
    if (output->residual.data && !output->adds_residual_last) {
        const pyconv_tensor residual = pc_slice(&output->residual, block);
        if (scratch)
            pc_load(scratch, &residual);
        buffer.epilogue.residual = scratch ? scratch->data : residual.data;
    }
    return buffer;
}

pc_output_buffer pc_open_accumulators(const pc_output *output, const pc_block *block, const pc_view *scratch) {
    const pc_epilogue epilogue = pc_open_output(output, block, scratch).epilogue;
    if (!epilogue.residual && epilogue.bias)
        pc_copy(scratch, &(pc_view){.data = (real *)epilogue.bias, .strides[PC_C] = 1}, block->size);
    else if (!epilogue.residual)
        pc_zero(scratch, block->size);
    for (int64_t i = 0; epilogue.residual && epilogue.bias && i < pc_count_pixels(block->size); i++)
        pc_add(scratch->data + i * scratch->strides[PC_W], epilogue.bias, block->size[PC_C]);
    return (pc_output_buffer){.view = *scratch, .buffered = true};
}

// Stores `count` channels of one phase, from the block's channel `channel` on.
static void store_phase(const pc_upsampling *upsampling, pc_view src, const pc_block *block, int64_t channel,
                        int64_t count) {
    pyconv_tensor dst = upsampling->target;
    int64_t phases = channel / dst.shape[PC_C];
    src.data += (channel - block->start[PC_C]) * src.strides[PC_C];
    pc_narrow(&dst, PC_N, block->start[PC_N], 1, block->size[PC_N]);
    pc_narrow(&dst, PC_C, channel % dst.shape[PC_C], 1, count);
    for (int i = 2; i >= 0; i--) {
        const int axis = PC_D + i;
        const int64_t stride = upsampling->strides[i];
        const int64_t first =
            block->start[axis] * stride + phases % upsampling->phase_counts[i] + upsampling->origins[i];
        const pc_range range =
            pc_clip_range((pc_range){.first = first, .count = block->size[axis], .step = stride}, dst.shape[axis]);
        if (!range.count)
            return;
        pc_narrow(&dst, axis, range.first, stride, range.count);
        src.data += (range.first - first) / stride * src.strides[axis];
        phases /= upsampling->phase_counts[i];
    }
    pc_store(&dst, &src);
}

static void store_upsampled(const pc_upsampling *upsampling, const pc_view *src, const pc_block *block) {
    const int64_t phase_channels = upsampling->target.shape[PC_C];
    const int64_t end = block->start[PC_C] + block->size[PC_C];
    for (int64_t channel = block->start[PC_C]; channel < end;) {
        const int64_t count = pc_min(phase_channels - channel % phase_channels, end - channel);
        store_phase(upsampling, *src, block, channel, count);
        channel += count;
    }
}

// From a view's first value to just past its last. Its strides are not negative.
static int64_t get_view_span(const pc_view *view, const int64_t *size) {
    int64_t span = 1;
    for (int axis = 0; axis < PC_RANK; axis++)
        span += (size[axis] - 1) * view->strides[axis];
    return span;
}

static void add_view(const pc_view *dst, const pc_view *src, const int64_t *shape) {
    pc_loop loops[PC_RANK];
    for (int axis = 0; axis < PC_RANK; axis++)
        loops[axis] = (pc_loop){shape[axis], dst->strides[axis], src->strides[axis]};
    pc_simplify_loops(loops);
    const bool has_rows = loops[0].dst_stride == 1 && loops[0].src_stride == 1;
    PC_FOR_OUTER_LOOPS (loops, has_rows, dst_offset, src_offset)
        pc_add(dst->data + dst_offset, src->data + src_offset, has_rows ? loops[0].count : 1);
}

// Not inlined, so that the recursion below does not multiply its stack buffer.
__attribute__((noinline)) static void add_chunk(const pc_view *dst, const pyconv_tensor *src) {
    real values[RESIDUAL_CHUNK];
    const int64_t *shape = src->shape;
    const pc_view chunk = dst->strides[PC_C] == 1 ? pc_make_interleaved_view(values, shape, shape[PC_C])
                                                  : pc_make_planar_view(values, shape, shape[PC_W]);
    pc_load(&chunk, src);
    add_view(dst, &chunk, shape);
}

// dst += src. Another storage type or layout is converted in chunks, by halving the longest axis.
static void add_tensor(pc_view dst, pyconv_tensor src) {
    const int inner_axis = dst.strides[PC_C] == 1 && src.shape[PC_C] > 1 ? PC_C : PC_W;
    if (pc_is_native(&src) && src.strides[inner_axis] == sizeof(real)) {
        const pc_view view = pc_make_view(&src);
        add_view(&dst, &view, src.shape);
        return;
    }
    while (pc_count_elements(src.shape) > RESIDUAL_CHUNK) {
        int longest = 0;
        for (int axis = 1; axis < PC_RANK; axis++)
            if (src.shape[axis] > src.shape[longest])
                longest = axis;
        const int64_t size = src.shape[longest];
        const int64_t half = size > 2 * PC_LANES ? pc_round_to_vectors(size / 2) : size / 2;
        pyconv_tensor first_half = src;
        pc_narrow(&first_half, longest, 0, 1, half);
        add_tensor(dst, first_half);
        pc_narrow(&src, longest, half, 1, size - half);
        dst.data += half * dst.strides[longest];
    }
    add_chunk(&dst, &src);
}

// What the kernel has left of the block's activation.
static pc_activation get_remaining_activation(const pc_output_buffer *buffer, const pc_output *output,
                                              const pc_block *block) {
    if (buffer->epilogue.activation == output->activation.kind)
        return (pc_activation){PYCONV_IDENTITY};
    pc_activation activation = output->activation;
    if (output->slopes.data)
        activation.slopes = (const real *)output->slopes.data + block->start[PC_C];
    return activation;
}

static void finish_epilogue(const pc_output_buffer *buffer, const pc_output *output, const pc_block *block) {
    const pc_view *view = &buffer->view;
    const pc_activation activation = get_remaining_activation(buffer, output, block);
    const pyconv_tensor residual = output->adds_residual_last ? pc_slice(&output->residual, block) : (pyconv_tensor){0};
    if (residual.data && !buffer->buffered && has_parallel_residual(output)) {
        pc_activate_view(view, block->size, &activation, residual.data);
        return;
    }
    if (activation.kind != PYCONV_IDENTITY) {
        if (buffer->buffered && !activation.slopes) // one long row is faster, even with the gaps in it
            pc_activate(view->data, view->data, get_view_span(view, block->size), &activation);
        else
            pc_activate_view(view, block->size, &activation, NULL);
    }
    if (residual.data)
        add_tensor(*view, residual);
}

void pc_write_back(const pc_output_buffer *buffer, const pc_output *output, const pc_block *block) {
    if (buffer->epilogue.activation != output->activation.kind || output->adds_residual_last)
        finish_epilogue(buffer, output, block);
    if (!buffer->buffered)
        return;
    if (output->upsampling) {
        store_upsampled(output->upsampling, &buffer->view, block);
        return;
    }
    const pyconv_tensor dst = pc_slice(&output->y, block);
    pc_store(&dst, &buffer->view);
}

void pc_write_back_planar_sums(const pc_view *sums, const pc_output *output, const pc_block *block) {
    PC_ASSERT(block->size[PC_N] == 1 && is_converted(&output->bias));
    const int64_t plane_size[] = {1, 1, block->size[PC_D], block->size[PC_H], block->size[PC_W]};
    for (int64_t c = 0; output->bias.data && c < block->size[PC_C]; c++)
        pc_add_constant(sums->data + c * sums->strides[PC_C], get_view_span(sums, plane_size),
                        ((const real *)output->bias.data)[block->start[PC_C] + c]);
    if (output->residual.data && !output->adds_residual_last)
        add_tensor(*sums, pc_slice(&output->residual, block));
    pc_write_back(&(pc_output_buffer){.view = *sums, .buffered = true}, output, block);
}

ptrdiff_t pc_get_pixel_stride(const ptrdiff_t *strides, const int64_t *size) {
    ptrdiff_t stride = 1;
    int64_t inner_count = 1;
    for (int axis = PC_W; axis >= 0; axis--) {
        if (axis == PC_C || size[axis] == 1)
            continue;
        if (inner_count == 1)
            stride = strides[axis];
        if (strides[axis] != stride * inner_count)
            return 0;
        inner_count *= size[axis];
    }
    return stride;
}
