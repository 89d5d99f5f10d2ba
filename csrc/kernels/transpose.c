// Strided copies between any two layouts: row copy, reversal, broadcast, transpose, interleave and deinterleave.
#include "kernels/view.h"
#include "simd/vector.h"

enum {
    MAX_INTERLEAVED_CHANNELS = PC_LANES / 2,                      // more channels use a transpose instead of permutes
    PREFETCH_DISTANCE = 512,                                      // in values
    MIN_DEINTERLEAVE_PIXELS = PC_HAS_FAST_PERMUTE ? 4 : PC_LANES, // fewer take partial stores
    MIN_TRANSPOSE_VALUES = 2 * PC_LANES,                          // in one tile
    MIN_STRIDE2_TRANSPOSE_SIZE = 8,                               // along both axes
    MIN_SCALAR_LOOP_COUNT = 8,                                    // a shorter inner loop is exchanged for a longer one
};

// Copies levels 0 to 2 of a loop nest; level 0 is the innermost.
typedef void copy_kernel(real *dst, const real *src, const pc_loop *loops);

#define FOR_LEVEL(i, level) for (int64_t i = 0; i < loops[level].count; i++)

static void copy_scalars(real *dst, const real *src, const pc_loop *loops) {
    const pc_loop inner = loops[0];
    FOR_LEVEL (k, 2)
        FOR_LEVEL (j, 1) {
            real *dst_row = dst + k * loops[2].dst_stride + j * loops[1].dst_stride;
            const real *src_row = src + k * loops[2].src_stride + j * loops[1].src_stride;
#pragma GCC unroll 4
            for (int64_t i = 0; i < inner.count; i++)
                dst_row[i * inner.dst_stride] = src_row[i * inner.src_stride];
        }
}

// Level 0 is contiguous in dst and src.
static void copy_rows(real *dst, const real *src, const pc_loop *loops) {
    const pc_loop rows = loops[1];
    const int64_t body = (loops[0].count - 1) / PC_LINE_VALUES * PC_LINE_VALUES;
    const int lanes = pc_min(PC_LANES, loops[0].count);
    const int64_t last =
        loops[0].count - lanes; // the last vector overlaps the one before, since partial stores are slow
    // Short rows end before the hardware prefetchers detect the stream, so prefetch a later row.
    const bool short_rows = rows.count > 1 && body < PREFETCH_DISTANCE;
    const ptrdiff_t prefetch_bytes =
        (short_rows ? (1 + PREFETCH_DISTANCE / loops[0].count) * rows.src_stride : PREFETCH_DISTANCE) *
        (ptrdiff_t)sizeof(real);
    FOR_LEVEL (k, 2) {
        real *dst_row = dst + k * loops[2].dst_stride;
        const real *src_row = src + k * loops[2].src_stride;
        for (int64_t j = 0; j < rows.count; j++) {
            for (int64_t i = 0; i < body; i += PC_LINE_VALUES) {
                __builtin_prefetch((const void *)((uintptr_t)(src_row + i) + prefetch_bytes));
                PC_UNROLLED (j, PC_LINE_VALUES / PC_LANES)
                    vstore(dst_row + i + j * PC_LANES, vload(src_row + i + j * PC_LANES));
            }
            __builtin_prefetch((const void *)((uintptr_t)(src_row + body) + prefetch_bytes));
            for (int64_t i = body; i < last; i += PC_LANES)
                vstore(dst_row + i, vload(src_row + i));
            vstore_partial(dst_row + last, vload_partial(src_row + last, lanes), lanes);
            dst_row += rows.dst_stride;
            src_row += rows.src_stride;
        }
    }
}

// Each row is one move of `width` values, or two that overlap.
PC_INLINE void move_short_rows(real *dst, const real *src, const pc_loop *loops, int width, bool has_two_moves) {
    const pc_loop rows = loops[1];
    const int64_t last = loops[0].count - width;
    FOR_LEVEL (k, 2) {
        real *dst_row = dst + k * loops[2].dst_stride;
        const real *src_row = src + k * loops[2].src_stride;
        for (int64_t j = 0; j < rows.count; j++) {
            memmove(dst_row, src_row, width * sizeof(real));
            if (has_two_moves)
                memmove(dst_row + last, src_row + last, width * sizeof(real));
            dst_row += rows.dst_stride;
            src_row += rows.src_stride;
        }
    }
}

// copy_rows() for rows shorter than a vector, where partial stores are slow.
static void copy_short_rows(real *dst, const real *src, const pc_loop *loops) {
    const int64_t count = loops[0].count;
    PC_UNROLLED (bit, PC_LANE_BITS) {
        const int width = 1 << bit;
        if (count == width)
            move_short_rows(dst, src, loops, width, false);
        else if (count > width && count < 2 * width)
            move_short_rows(dst, src, loops, width, true);
    }
}

// Level 0 has at least a vector, and is contiguous in dst and reversed in src.
static void reverse_rows(real *dst, const real *src, const pc_loop *loops) {
    const int64_t last = loops[0].count - PC_LANES;
    const ptrdiff_t prefetch_bytes =
        (1 + PREFETCH_DISTANCE / loops[0].count) * loops[1].src_stride * (ptrdiff_t)sizeof(real);
    FOR_LEVEL (k, 2)
        FOR_LEVEL (j, 1) {
            real *dst_row = dst + k * loops[2].dst_stride + j * loops[1].dst_stride;
            const real *src_row = src + k * loops[2].src_stride + j * loops[1].src_stride - (PC_LANES - 1);
            for (int64_t i = 0; i < loops[0].count; i += PC_LANES) {
                // Hardware prefetchers miss rows that are read backward one after another.
                __builtin_prefetch((const void *)((uintptr_t)(src_row - pc_min(i, last)) + prefetch_bytes));
                const vec values = vload(src_row - pc_min(i, last));
                vstore(dst_row + pc_min(i, last), vshuffle(values, values, PC_LANES - 1 - ilanes()));
            }
        }
}

// Level 0 is contiguous in dst, and has stride 0 in src.
static void broadcast_rows(real *dst, const real *src, const pc_loop *loops) {
    const int lanes = pc_min(PC_LANES, loops[0].count);
    const int64_t body = loops[0].count - lanes;
    FOR_LEVEL (k, 2)
        FOR_LEVEL (j, 1) {
            real *dst_row = dst + k * loops[2].dst_stride + j * loops[1].dst_stride;
            const vec value = vsplat(src[k * loops[2].src_stride + j * loops[1].src_stride]);
#pragma GCC unroll 4
            for (int64_t i = 0; i < body; i += PC_LANES)
                vstore(dst_row + i, value);
            vstore_partial(dst_row + body, value, lanes);
        }
}

// Transposes a source tile of `height` rows and `width` columns, each at most PC_LANES.
__attribute__((noinline)) static void transpose_tile(real *dst, ptrdiff_t dst_row_stride, const real *src,
                                                     ptrdiff_t src_row_stride, int height, int width) {
    vec rows[PC_LANES];
    PC_UNROLLED (i, PC_LANES) {
        rows[i] = vload_partial(src, width);
        if (i + 1 < height)
            src += src_row_stride;
    }
    vtranspose(rows);
    // Where partial stores are slow and dst is contiguous, store full vectors: later rows overwrite the excess lanes.
    const int full_store_count =
        !PC_HAS_FAST_PERMUTE && dst_row_stride == height ? width - pc_ceil_div(PC_LANES, height) + 1 : 0;
    PC_UNROLLED (i, PC_LANES) {
        if (i >= width)
            break;
        vstore_partial(dst, rows[i], i < full_store_count ? PC_LANES : height);
        dst += dst_row_stride;
    }
}

// Full tiles that cover `loop`, which has at least PC_LANES iterations. The last one overlaps the one before, since
// partial vectors are slow.
__attribute__((noinline)) static void transpose_full_tiles(real *dst, ptrdiff_t dst_row_stride, const real *src,
                                                           ptrdiff_t src_row_stride, const pc_loop *loop) {
    const ptrdiff_t dst_stride = loop->dst_stride;
    const ptrdiff_t src_stride = loop->src_stride;
    for (int64_t remaining = loop->count - PC_LANES;;) {
        vec rows[PC_LANES];
        PC_OPAQUE(src);
        PC_OPAQUE(dst);
        vload_transposed(rows, src, src_row_stride);
        real *dst_row = dst;
        PC_UNROLLED (i, PC_LANES) {
            vstore(dst_row, rows[i]);
            dst_row += dst_row_stride;
            PC_OPAQUE(dst_row);
        }
        if (!remaining)
            return;
        const int64_t step = pc_min(PC_LANES, remaining);
        dst += step * dst_stride;
        src += step * src_stride;
        remaining -= step;
    }
}

// Level 0 is contiguous in dst, and level 1 in src. The level with the larger stride, usually the channels of a planar
// tensor, is the outer loop, which minimizes the number of prefetch streams.
static void transpose_rows(real *dst, const real *src, const pc_loop *loops) {
    const int outer_level = pc_abs(loops[1].dst_stride) > pc_abs(loops[0].src_stride);
    const pc_loop outer = loops[outer_level];
    const pc_loop inner = loops[!outer_level];
    const ptrdiff_t dst_row_stride = loops[1].dst_stride;
    const ptrdiff_t src_row_stride = loops[0].src_stride;
    const int outer_size = pc_min(PC_LANES, outer.count);
    for (int64_t i = 0; i < outer.count; i += PC_LANES) {
        const int64_t first = pc_min(i, outer.count - outer_size);
        FOR_LEVEL (k, 2) {
            real *dst_strip = dst + first * outer.dst_stride + k * loops[2].dst_stride;
            const real *src_strip = src + first * outer.src_stride + k * loops[2].src_stride;
            if (outer_size == PC_LANES && inner.count >= PC_LANES) {
                transpose_full_tiles(dst_strip, dst_row_stride, src_strip, src_row_stride, &inner);
                continue;
            }
            for (int64_t j = 0; j < inner.count; j += PC_LANES) {
                const int inner_size = pc_min(PC_LANES, inner.count - j);
                transpose_tile(dst_strip + j * inner.dst_stride, dst_row_stride, src_strip + j * inner.src_stride,
                               src_row_stride, outer_level ? inner_size : outer_size,
                               outer_level ? outer_size : inner_size);
            }
        }
    }
}

PC_INLINE int clamp_lanes(int64_t count) { return pc_max(0, pc_min(PC_LANES, count)); }

// With an odd pixel stride, the values of a channel are in different lanes of the interleaved vectors. So blends move
// them between vectors, and one permute orders them.
PC_INLINE bool uses_blends(int pixel_stride) { return pixel_stride % 2 && !PC_HAS_FAST_PERMUTE; }

PC_INLINE bool has_deinterleave_kernel(ptrdiff_t pixel_stride) {
    return pixel_stride >= 2 && pixel_stride < PC_LANES &&
           (pixel_stride <= MAX_INTERLEAVED_CHANNELS || uses_blends(pixel_stride));
}

// Takes from `source` the lanes that hold `channel` in the interleaved vector `index`.
PC_INLINE vec blend_channel(vec result, vec source, int index, int channel, int pixel_stride) {
    ivec order = {0};
    PC_UNROLLED (lane, PC_LANES)
        order[lane] = lane + ((index * PC_LANES + lane) % pixel_stride == channel) * PC_LANES;
    return vshuffle(result, source, order);
}

// From the order of pixels to that of a channel's lanes, or else back.
PC_INLINE vec permute_channel(vec values, int channel, int pixel_stride, bool interleaves) {
    ivec order = {0};
    PC_UNROLLED (pixel, PC_LANES) {
        const int lane = (pixel * pixel_stride + channel) % PC_LANES;
        order[interleaves ? lane : pixel] = interleaves ? pixel : lane;
    }
    return vshuffle(values, values, order);
}

PC_INLINE vec take_alternate(vec first, vec second, int parity) {
    return vorder_unzipped(vunzip(first, second, parity));
}

PC_INLINE vec extract_channel(const vec *interleaved, int channel, int pixel_stride) {
    vec row = interleaved[0];
    if (pixel_stride == 2 && !PC_HAS_FAST_PERMUTE)
        return take_alternate(interleaved[0], interleaved[1], channel);
    if (pixel_stride == 4 && !PC_HAS_FAST_PERMUTE)
        return take_alternate(take_alternate(interleaved[0], interleaved[1], channel % 2),
                              take_alternate(interleaved[2], interleaved[3], channel % 2), channel / 2);
    if (uses_blends(pixel_stride)) {
        PC_UNROLLED (i, pixel_stride - 1)
            row = blend_channel(row, interleaved[i + 1], i + 1, channel, pixel_stride);
        return permute_channel(row, channel, pixel_stride, false);
    }
    PC_UNROLLED (pair, (pixel_stride + 1) / 2)
        row = vpermute_or(row, interleaved[2 * pair], interleaved[2 * pair + 1],
                          ilanes() * pixel_stride + (channel - 2 * pair * PC_LANES));
    return row;
}

// Copies the first `channel_count` channels of at most PC_LANES pixels to one row each. Reads at most `src_length`
// values.
PC_INLINE void deinterleave_tile(real *dst, ptrdiff_t dst_row_stride, const real *src, int pixel_stride,
                                 int channel_count, int pixel_count, int64_t src_length) {
    vec interleaved[PC_LANES] = {0};
    PC_UNROLLED (i, pixel_stride)
        interleaved[i] = vload_partial(src + i * PC_LANES, clamp_lanes(src_length - i * PC_LANES));
    PC_UNROLLED (channel, pixel_stride)
        if (channel < channel_count)
            vstore_partial(dst + channel * dst_row_stride, extract_channel(interleaved, channel, pixel_stride),
                           pixel_count);
}

// Level 0 iterates over pixels, and level 1 over channels.
PC_INLINE void deinterleave_channels(real *dst, const real *src, const pc_loop *loops, int pixel_stride) {
    const int64_t pixel_count = loops[0].count;
    const int64_t channel_count = loops[1].count;
    const int64_t dst_row_stride = loops[1].dst_stride;
    const int64_t src_length = (pixel_count - 1) * pixel_stride + channel_count;
    const ptrdiff_t prefetch_bytes =
        (loops[2].count > 1 ? loops[2].src_stride : PREFETCH_DISTANCE) * (ptrdiff_t)sizeof(real);
    FOR_LEVEL (k, 2) {
        real *dst_row = dst + k * loops[2].dst_stride;
        const real *src_row = src + k * loops[2].src_stride;
        int64_t i = 0;
        for (; i + PC_LANES < pixel_count; i += PC_LANES) {
            PC_UNROLLED (line, pc_ceil_div(pixel_stride * PC_LANES, PC_LINE_VALUES))
                __builtin_prefetch(
                    (const void *)((uintptr_t)(src_row + i * pixel_stride) + prefetch_bytes + line * PC_CACHE_LINE));
            deinterleave_tile(dst_row + i, dst_row_stride, src_row + i * pixel_stride, pixel_stride, channel_count,
                              PC_LANES, pixel_stride * PC_LANES);
        }
        i = pc_max(0, pixel_count - PC_LANES); // overlaps the tile before, since partial stores are slow
        deinterleave_tile(dst_row + i, dst_row_stride, src_row + i * pixel_stride, pixel_stride, channel_count,
                          pixel_count - i, src_length - i * pixel_stride);
    }
}

// The interleaved vector `index`.
PC_INLINE vec merge_channels(const vec *rows, int index, int channel_count) {
    if (uses_blends(channel_count)) {
        vec result = permute_channel(rows[0], 0, channel_count, true);
        PC_UNROLLED (i, channel_count - 1)
            result = blend_channel(result, permute_channel(rows[i + 1], i + 1, channel_count, true), index, i + 1,
                                   channel_count);
        return result;
    }
    ivec permutation = {0};
    PC_UNROLLED (lane, PC_LANES)
        permutation[lane] =
            (index * PC_LANES + lane) % channel_count * PC_LANES + (index * PC_LANES + lane) / channel_count;
    if (channel_count == 2) // the compiler has cheaper shuffles for that
        return vshuffle(rows[0], rows[1], permutation);
    vec result = rows[0];
    PC_UNROLLED (pair, (channel_count + 1) / 2)
        result = vpermute_or(result, rows[2 * pair], rows[2 * pair + 1], permutation - 2 * pair * PC_LANES);
    return result;
}

PC_INLINE void interleave_tile(real *dst, const real *src, ptrdiff_t src_row_stride, int channel_count,
                               int pixel_count) {
    vec rows[MAX_INTERLEAVED_CHANNELS + 1] = {0};
    PC_UNROLLED (i, channel_count)
        rows[i] = vload_partial(src + i * src_row_stride, pixel_count);
    PC_UNROLLED (i, channel_count)
        vstore_partial(dst + i * PC_LANES, merge_channels(rows, i, channel_count),
                       clamp_lanes(pixel_count * channel_count - i * PC_LANES));
}

// Level 0 iterates over channels, and level 1 over pixels.
PC_INLINE void interleave_channels(real *dst, const real *src, const pc_loop *loops, int channel_count) {
    const int64_t pixel_count = loops[1].count;
    const int64_t src_row_stride = loops[0].src_stride;
    FOR_LEVEL (k, 2) {
        real *dst_row = dst + k * loops[2].dst_stride;
        const real *src_row = src + k * loops[2].src_stride;
        if (pixel_count < PC_LANES) {
            interleave_tile(dst_row, src_row, src_row_stride, channel_count, pixel_count);
            continue;
        }
        const int64_t last = pixel_count - PC_LANES; // overlaps the tile before, since partial stores are slow
        for (int64_t i = 0; i < last; i += PC_LANES)
            interleave_tile(dst_row + i * channel_count, src_row + i, src_row_stride, channel_count, PC_LANES);
        interleave_tile(dst_row + last * channel_count, src_row + last, src_row_stride, channel_count, PC_LANES);
    }
}

#define FOR_EACH_PIXEL_STRIDE(X) X(2) X(3) X(4) X(5) X(6) X(7) X(8)
#define DEFINE_KERNELS(n)                                                                                              \
    static void interleave_x##n(real *dst, const real *src, const pc_loop *loops) {                                    \
        if (n <= MAX_INTERLEAVED_CHANNELS)                                                                             \
            interleave_channels(dst, src, loops, n);                                                                   \
    }                                                                                                                  \
    static void deinterleave_x##n(real *dst, const real *src, const pc_loop *loops) {                                  \
        if (has_deinterleave_kernel(n))                                                                                \
            deinterleave_channels(dst, src, loops, n);                                                                 \
    }
#define TABLE_ENTRY(n) [n] = {.interleave = interleave_x##n, .deinterleave = deinterleave_x##n},

FOR_EACH_PIXEL_STRIDE(DEFINE_KERNELS)
static const struct {
    copy_kernel *interleave, *deinterleave;
} kernels_by_pixel_stride[] = {FOR_EACH_PIXEL_STRIDE(TABLE_ENTRY)};

// Level 0 is contiguous in src, and has stride 2 in dst. The values in between are not written.
static void copy_to_stride2(real *dst, const real *src, const pc_loop *loops) {
    const int64_t count = loops[0].count;
    FOR_LEVEL (k, 2)
        FOR_LEVEL (j, 1) {
            real *dst_row = dst + k * loops[2].dst_stride + j * loops[1].dst_stride;
            const real *src_row = src + k * loops[2].src_stride + j * loops[1].src_stride;
            for (int64_t i = 0; i < count; i += PC_LANES / 2)
                vcopy_to_even(dst_row + 2 * i, src_row + i, pc_min(PC_LANES / 2, count - i));
        }
}

// Level 0 has stride 2 in dst, and level 1 is contiguous in src. Each tile is transposed into a stack buffer.
static void transpose_to_stride2(real *dst, const real *src, const pc_loop *loops) {
    _Alignas(PC_CACHE_LINE) real tile[PC_LANES * PC_LANES];
    for (int64_t j = 0; j < loops[1].count; j += PC_LANES)
        FOR_LEVEL (k, 2)
            for (int64_t i = 0; i < loops[0].count; i += PC_LANES) {
                const int height = pc_min(PC_LANES, loops[0].count - i);
                const int width = pc_min(PC_LANES, loops[1].count - j);
                transpose_tile(tile, PC_LANES, src + i * loops[0].src_stride + j + k * loops[2].src_stride,
                               loops[0].src_stride, height, width);
                const pc_loop tile_loops[] = {
                    {.count = height, .dst_stride = 2, .src_stride = 1},
                    {.count = width, .dst_stride = loops[1].dst_stride, .src_stride = PC_LANES},
                    {.count = 1},
                };
                copy_to_stride2(dst + 2 * i + j * loops[1].dst_stride + k * loops[2].dst_stride, tile, tile_loops);
            }
}

static void move_level_inward(pc_loop *loops, int old_level, int new_level) {
    const pc_loop moved = loops[old_level];
    for (int level = old_level; level > new_level; level--)
        loops[level] = loops[level - 1];
    loops[new_level] = moved;
}

// Also reorders `loops` for the kernel that it returns.
static copy_kernel *select_copy_kernel(pc_loop *loops) {
    if (loops[0].dst_stride == 1 && loops[0].src_stride == 1)
        return loops[0].count < PC_LANES && !PC_HAS_FAST_PERMUTE ? copy_short_rows : copy_rows;
    if (loops[0].dst_stride == 1 && loops[0].src_stride == 0)
        return loops[0].count < PC_LANES && !PC_HAS_FAST_PERMUTE ? copy_scalars : broadcast_rows;
    if (loops[0].dst_stride == 1 && loops[0].src_stride == -1 && loops[0].count >= PC_LANES)
        return reverse_rows;
    if (loops[0].dst_stride == 2 && loops[0].src_stride == 1)
        return copy_to_stride2;
    int contiguous_level = 1; // in src; PC_RANK if there is none
    while (contiguous_level < PC_RANK && loops[contiguous_level].src_stride != 1)
        contiguous_level++;
    const bool can_deinterleave =
        has_deinterleave_kernel(loops[0].src_stride) && loops[0].count >= MIN_DEINTERLEAVE_PIXELS;
    if (loops[0].dst_stride == 1 && contiguous_level < PC_RANK) {
        move_level_inward(loops, contiguous_level, 1);
        if (can_deinterleave && loops[1].count <= loops[0].src_stride)
            return kernels_by_pixel_stride[loops[0].src_stride].deinterleave;
        if (loops[0].count <= MAX_INTERLEAVED_CHANNELS && loops[1].dst_stride == loops[0].count)
            return kernels_by_pixel_stride[loops[0].count].interleave;
        if (pc_min(loops[0].count, PC_LANES) * pc_min(loops[1].count, PC_LANES) >= MIN_TRANSPOSE_VALUES)
            return transpose_rows;
    } else if (loops[0].dst_stride == 2 && contiguous_level < PC_RANK && PC_LANES >= 16 &&
               pc_min(loops[0].count, loops[contiguous_level].count) >= MIN_STRIDE2_TRANSPOSE_SIZE) {
        move_level_inward(loops, contiguous_level, 1);
        return transpose_to_stride2;
    } else if (loops[0].dst_stride == 1 && can_deinterleave && loops[PC_RANK - 1].count == 1) {
        move_level_inward(loops, PC_RANK - 1, 1); // an unused level serves as the single channel
        return kernels_by_pixel_stride[loops[0].src_stride].deinterleave;
    }
    while (loops[0].count < MIN_SCALAR_LOOP_COUNT &&
           (loops[1].count > loops[0].count || loops[2].count > loops[0].count))
        move_level_inward(loops, loops[1].count >= loops[2].count ? 1 : 2, 0);
    return copy_scalars;
}

void pc_copy(const pc_view *dst, const pc_view *src, const int64_t *shape) {
    real *dst_data = dst->data;
    const real *src_data = src->data;
    pc_loop loops[PC_RANK];
    for (int axis = 0; axis < PC_RANK; axis++) {
        pc_loop *loop = &loops[axis];
        *loop = (pc_loop){.count = shape[axis], .dst_stride = dst->strides[axis], .src_stride = src->strides[axis]};
        // Reverse the loop, so that the taps of a flipped kernel are still read contiguously.
        if (loop->src_stride < 0 && loop->dst_stride != 1) {
            dst_data += (loop->count - 1) * loop->dst_stride;
            src_data += (loop->count - 1) * loop->src_stride;
            loop->dst_stride = -loop->dst_stride;
            loop->src_stride = -loop->src_stride;
        }
    }
    pc_simplify_loops(loops);
    copy_kernel *kernel = select_copy_kernel(loops);
    PC_FOR_OUTER_LOOPS (loops, 3, dst_offset, src_offset)
        kernel(dst_data + dst_offset, src_data + src_offset, loops);
}

void pc_zero(const pc_view *dst, const int64_t *shape) {
    static const real zero;
    pc_copy(dst, &(pc_view){.data = (real *)&zero}, shape);
}

double pc_estimate_copy_cycles(const int64_t *shape, bool src_interleaved, bool dst_interleaved) {
    const int64_t channel_count = shape[PC_C];
    const int64_t width = shape[PC_W];
    const double row_count = pc_count_pixels(shape) / width;
    const double vector_count = pc_count_vectors(width);
    const double partial_cycles = width < PC_LANES ? pc_tuning.copy_partial_cycles : 0;
    if (channel_count == 1 || (!src_interleaved && !dst_interleaved))
        return row_count * channel_count *
               (pc_tuning.copy_vector_cycles * vector_count + pc_tuning.copy_row_cycles + partial_cycles);
    if (src_interleaved && dst_interleaved)
        return row_count *
               (pc_tuning.copy_vector_cycles * pc_count_vectors(width * channel_count) + pc_tuning.copy_row_cycles);
    if (channel_count <= MAX_INTERLEAVED_CHANNELS)
        return row_count * vector_count * channel_count *
               (pc_tuning.copy_vector_cycles + pc_tuning.permute_cycles * ((channel_count + 1) / 2));
    const bool has_partial_stores = (dst_interleaved ? channel_count : width) < PC_LANES;
    return row_count * vector_count * pc_round_to_vectors(channel_count) *
           (pc_tuning.transpose_vector_cycles + has_partial_stores * pc_tuning.copy_partial_cycles);
}
