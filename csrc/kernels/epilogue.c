#include "kernels/epilogue_tile.h"

enum { TILE_PIXELS = 4 };

// One vector of channels in the pixels from `first` on. Past the last pixel, it loads that again and stores nothing.
PC_INLINE void apply_to_tile(real *dst, const real *sums, pc_loop pixels, int64_t first, int64_t channel, int lanes,
                             const pc_epilogue *epilogue) {
    const tile_shape shape = {.row_count = TILE_PIXELS,
                              .column_count = 1,
                              .valid_row_count = pc_min(TILE_PIXELS, pixels.count - first),
                              .last_lanes = lanes,
                              .row_stride = pixels.dst_stride};
    vec tile[TILE_PIXELS][TILE_COLUMNS];
    PC_UNROLLED (r, TILE_PIXELS)
        tile[r][0] = vload(sums + pc_min(first + r, pixels.count - 1) * pixels.src_stride + channel);
    store_tile(tile, shape, epilogue, BIAS_PER_LANE, channel, dst, first * pixels.dst_stride + channel);
}

void pc_apply_epilogue(real *dst, const real *sums, pc_loop pixels, int64_t channel_count,
                       const pc_epilogue *original) {
    const pc_epilogue epilogue = *original; // a copy that no store can alias
    for (int64_t first = 0; first < pixels.count; first += TILE_PIXELS) {
        int64_t channel = 0;
        for (; channel + PC_LANES <= channel_count; channel += PC_LANES)
            apply_to_tile(dst, sums, pixels, first, channel, PC_LANES, &epilogue);
        if (channel < channel_count)
            apply_to_tile(dst, sums, pixels, first, channel, channel_count - channel, &epilogue);
    }
}
