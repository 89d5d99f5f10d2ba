#include "kernels/prologue.h"

#include "kernels/activation.h"

enum { PIXEL_GROUP = 4 }; // so many pixels share the loads of the coefficients

typedef struct {
    pc_channel_coefficients coefficients;
    int64_t channel_count;
    real low, high;
} channel_map;

PC_INLINE void map_vectors(real *dst, const real *src, pc_loop pixels, int pixel_count, channel_map map,
                           int64_t channel, int lanes) {
    const pc_channel_coefficients values = map.coefficients;
    const vec center = values.center ? vload_partial(values.center + channel, lanes) : vsplat(0);
    const vec scale = vload_partial(values.scale + channel, lanes);
    const vec shift = values.shift ? vload_partial(values.shift + channel, lanes) : vsplat(-0.0);
    PC_UNROLLED (i, pixel_count) {
        const vec x = vfma(vload_partial(src + i * pixels.src_stride + channel, lanes) - center, scale, shift);
        vstore_partial(dst + i * pixels.dst_stride + channel, vclamp(x, map.low, map.high), lanes);
    }
}

PC_INLINE void map_pixels(real *dst, const real *src, pc_loop pixels, int pixel_count, channel_map map) {
    int64_t channel = 0;
    for (; channel + PC_LANES <= map.channel_count; channel += PC_LANES)
        map_vectors(dst, src, pixels, pixel_count, map, channel, PC_LANES);
    if (channel < map.channel_count)
        map_vectors(dst, src, pixels, pixel_count, map, channel, map.channel_count - channel);
}

void pc_apply_prologue(const pc_view *dst, const pc_view *src, const int64_t *shape,
                       pc_channel_coefficients coefficients, const pc_activation *activation) {
    PC_ASSERT(shape[PC_N] == 1 && (shape[PC_C] == 1 || (dst->strides[PC_C] == 1 && src->strides[PC_C] == 1)));
    const bool is_clamp = activation->kind == PYCONV_RELU || activation->kind == PYCONV_RELU6;
    const channel_map map = {
        .coefficients = coefficients,
        .channel_count = shape[PC_C],
        .low = is_clamp ? 0 : -INFINITY,
        .high = activation->kind == PYCONV_RELU6 ? 6 : INFINITY,
    };
    pc_loop loops[PC_RANK];
    for (int axis = 0; axis < PC_RANK; axis++)
        loops[axis] = (pc_loop){axis == PC_C ? 1 : shape[axis], dst->strides[axis], src->strides[axis]};
    pc_simplify_loops(loops);
    const pc_loop pixels = loops[0];
    PC_FOR_OUTER_LOOPS (loops, 1, dst_offset, src_offset)
        for (int64_t i = 0; i < pixels.count;) {
            real *dst_pixel = dst->data + dst_offset + i * pixels.dst_stride;
            const real *src_pixel = src->data + src_offset + i * pixels.src_stride;
            const bool is_group = i + PIXEL_GROUP <= pixels.count;
            if (is_group)
                map_pixels(dst_pixel, src_pixel, pixels, PIXEL_GROUP, map);
            else
                map_pixels(dst_pixel, src_pixel, pixels, 1, map);
            i += is_group ? PIXEL_GROUP : 1;
        }
    if (!is_clamp && activation->kind != PYCONV_IDENTITY)
        pc_activate_view(dst, shape, activation, NULL);
}
