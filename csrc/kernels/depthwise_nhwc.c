#include "kernels/depthwise_nhwc.h"

#include "kernels/epilogue_tile.h"

PC_INLINE void accumulate_strip(vec tile[][TILE_COLUMNS], int pixel_count, const real *const *inputs, int64_t channel,
                                const real *weights, ptrdiff_t weight_stride, int width, int step) {
    PC_OPAQUE(inputs);
    PC_OPAQUE(weights);
    vec factors[PC_MAX_STRIP_WIDTH];
    PC_UNROLLED (tap, width)
        factors[tap] = vload(weights + tap * weight_stride);
    PC_UNROLLED (x, pixel_count + (width - 1) / step)
        PC_UNROLLED (phase, step) {
            if (x * step + phase >= (pixel_count - 1) * step + width)
                break;
            const real *src = inputs[x * step + phase] + channel;
            if (phase + step >= width) { // one tap uses it, so the load is part of the FMA
                if (x < pixel_count)
                    tile[x][0] = vfma(factors[phase], vload(src), tile[x][0]);
                continue;
            }
            const vec value = vload(src);
            PC_UNROLLED (i, pc_ceil_div(width - phase, step))
                if (x >= i && x - i < pixel_count)
                    tile[x - i][0] = vaccumulate(tile[x - i][0], factors[phase + i * step], value);
        }
}

// All channels of `pixel_count` outputs from `x` on.
PC_INLINE void run_microkernel(const pc_depthwise_row *row, int64_t x, int pixel_count, int width, int step) {
    const real *const *inputs = row->inputs + x * step;
    const pc_offset_pair *narrow_strips = row->strips + row->wide_count;
    uintptr_t prefetch = row->prefetch + x * pc_count_vectors(row->channel_count) * row->prefetch_bytes;
    // Partial stores are slow, so the first and last vectors overlap their neighbors, unless that would add to the
    // output twice.
    const bool overlaps = row->channel_count >= PC_LANES && row->epilogue.residual != row->output;
    tile_shape shape = {
        .row_count = pixel_count,
        .column_count = 1,
        .valid_row_count = pixel_count,
        .last_lanes = overlaps ? PC_LANES : row->first_lanes,
        .row_stride = row->output_stride,
    };
    for (int64_t channel = 0; channel < row->channel_count;) {
        // Hardware prefetchers follow a tile's many short runs badly.
        if (row->prefetch_bytes) {
            for (const uintptr_t end = prefetch + pixel_count * row->prefetch_bytes; prefetch < end;
                 prefetch += PC_CACHE_LINE)
                __builtin_prefetch((const void *)prefetch, 0, 2);
            PC_UNROLLED (i, pixel_count)
                __builtin_prefetch(row->output + (x + pixel_count + i) * row->output_stride + channel, 1);
        }
        const vec bias =
            row->epilogue.bias ? load_bias(row->epilogue.bias, channel, true, shape.last_lanes) : vsplat(0);
        vec tile[TILE_ROWS][TILE_COLUMNS];
        PC_UNROLLED (i, pixel_count)
            tile[i][0] = bias;
        const real *weights = row->weights + channel;
        const pc_offset_pair *strip = row->strips;
        for (; strip < narrow_strips; strip++)
            accumulate_strip(tile, pixel_count, inputs + strip->a, channel, weights + strip->b, row->weight_stride,
                             width, step);
        for (; width > 1 && step == 1 && strip < narrow_strips + row->narrow_count; strip++)
            accumulate_strip(tile, pixel_count, inputs + strip->a, channel, weights + strip->b, row->weight_stride,
                             width - 1, step);
        store_tile(tile, shape, &row->epilogue, BIAS_PRELOADED, channel, row->output, x * row->output_stride + channel);
        channel += channel ? PC_LANES : row->first_lanes;
        if (overlaps && channel < row->channel_count)
            channel = pc_min(channel, row->channel_count - PC_LANES);
        shape.last_lanes = pc_min(PC_LANES, row->channel_count - channel);
    }
}

// Runs one microkernel on the outputs [x, end).
typedef void microkernel_loop(const pc_depthwise_row *row, int64_t x, int64_t end);

#define DEFINE_KERNEL(pixel_count, width, step)                                                                        \
    static void depthwise_nhwc_##pixel_count##x##width##_##step(const pc_depthwise_row *original, int64_t x,           \
                                                                int64_t end) {                                         \
        const pc_depthwise_row row = *original; /* no store can alias a copy */                                        \
        for (; x < end; x += pixel_count)                                                                              \
            run_microkernel(&row, x, pixel_count, width, step);                                                        \
    }
#define DEFINE(pixel_count, width) DEFINE_KERNEL(pixel_count, width, 1)
#define DEFINE_STRIDED(pixel_count, width) DEFINE_KERNEL(pixel_count, width, 2)
#define ENTRY(pixel_count, width) [0][width][pixel_count] = depthwise_nhwc_##pixel_count##x##width##_1,
#define STRIDED_ENTRY(pixel_count, width) [1][width][pixel_count] = depthwise_nhwc_##pixel_count##x##width##_2,
#define EACH_VARIANT(X, STRIDED) EACH_TILE(X) EACH_HEIGHT(X, 5) EACH_HEIGHT(STRIDED, 3)

EACH_VARIANT(DEFINE, DEFINE_STRIDED)
// Indexed by [entry_step - 1][strip_width][pixel_count].
static microkernel_loop *const microkernels[2][PC_MAX_STRIP_WIDTH + 1][TILE_ROWS + 1] = {
    EACH_VARIANT(ENTRY, STRIDED_ENTRY)};

void pc_run_depthwise_row(const pc_depthwise_row *row) {
    PC_ASSERT(row->pixel_count >= 1 && row->first_lanes >= 1 && row->first_lanes <= row->channel_count);
    microkernel_loop *const *kernels = microkernels[row->entry_step - 1][row->strip_width];
    const row_tiling tiling = divide_rows(row->pixel_count, TILE_ROWS);
    kernels[tiling.height](row, 0, tiling.tall_end);
    if (tiling.tall_end < row->pixel_count)
        kernels[tiling.height - 1](row, tiling.tall_end, row->pixel_count);
}

// The compiler vectorises this loop.
void pc_list_addresses(const real **entries, const real *first, ptrdiff_t stride, int64_t count) {
    uintptr_t address = (uintptr_t)first;
    for (int64_t i = 0; i < count; i++) {
        entries[i] = (const real *)address;
        address += stride * sizeof(real);
    }
}
