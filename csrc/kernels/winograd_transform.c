// The interpolation points are 0, infinity, and then pairs +a and -a. The filter transform is their Vandermonde matrix
// and the output transform its transpose; the rows of the input transform are their Lagrange polynomials. The two
// points of a pair share their even and odd halves.
#include "kernels/winograd_transform.h"

#include "kernels/epilogue_tile.h"

enum { MAX_TILE_SIZE = 8, MAX_PAIRS = 3 };

// Compile-time constants.
typedef struct {
    int size, full_size;
} point_set;

PC_INLINE int count_pairs(point_set points) { return points.size / 2 - 1; }

// Reciprocal points keep rounding errors low: tile size 6 is four times as accurate as with the points 1 and 2.
PC_INLINE double get_point(point_set points, int pair) {
    if (points.full_size == 6)
        return pair ? 0.70710678118654752440 : 1.41421356237309504880;
    return pair == 0 ? 1 : pair == 1 ? 2 : 0.5;
}

PC_INLINE double square_point(point_set points, int pair) {
    return points.full_size == 6 ? (pair ? 0.5 : 2) : get_point(points, pair) * get_point(points, pair);
}

PC_INLINE double raise_point(point_set points, int pair, int exponent) {
    double result = exponent % 2 ? get_point(points, pair) : 1;
    PC_UNROLLED (i, MAX_TILE_SIZE / 2)
        if (i < exponent / 2)
            result *= square_point(points, pair);
    return result;
}

// The coefficient of z^degree in the polynomial P(z), the product of (z - a^2) over the pairs other than
// `skipped_pair`.
PC_INLINE double get_coefficient(point_set points, int skipped_pair, int degree) {
    double terms[MAX_PAIRS + 2] = {0, 1}; // from degree -1 up
    PC_UNROLLED (pair, MAX_PAIRS)
        if (pair < count_pairs(points) && pair != skipped_pair)
            PC_UNROLLED (i, MAX_PAIRS + 1)
                terms[MAX_PAIRS + 1 - i] = terms[MAX_PAIRS - i] - square_point(points, pair) * terms[MAX_PAIRS + 1 - i];
    return terms[degree + 1];
}

// sum + factor * value, for a constant factor.
PC_INLINE vec add_scaled(vec sum, double factor, vec value) {
    return factor == 1 ? sum + value : factor == -1 ? sum - value : vfma(vsplat(factor), value, sum);
}

// P(x^2), with values[i] in the place of x^i.
PC_INLINE vec apply_polynomial(const vec *values, point_set points, int skipped_pair) {
    const int degree = count_pairs(points) - (skipped_pair >= 0);
    vec sum = values[2 * degree];
    PC_UNROLLED (i, MAX_PAIRS)
        if (i < degree)
            sum = add_scaled(sum, get_coefficient(points, skipped_pair, i), values[2 * i]);
    return sum;
}

PC_INLINE void transform_input(vec *dst, const vec *src, point_set points) {
    dst[0] = src[0];
    if (points.size == 1)
        return;
    dst[0] = apply_polynomial(src, points, -1) * (real)(1 / get_coefficient(points, -1, 0));
    dst[PC_POINT_AT_INFINITY] = apply_polynomial(src + 1, points, -1);
    PC_UNROLLED (pair, count_pairs(points)) {
        double divisor = 2 * square_point(points, pair);
        PC_UNROLLED (other, MAX_PAIRS)
            if (other < count_pairs(points) && other != pair)
                divisor *= square_point(points, pair) - square_point(points, other);
        const vec even = apply_polynomial(src + 2, points, pair) * (real)(1 / divisor);
        const vec odd = apply_polynomial(src + 1, points, pair);
        dst[2 + 2 * pair] = add_scaled(even, get_point(points, pair) / divisor, odd);
        dst[3 + 2 * pair] = add_scaled(even, -get_point(points, pair) / divisor, odd);
    }
}

PC_INLINE void transform_filter(vec *dst, const vec *src, point_set points, int tap_count) {
    dst[0] = src[0];
    if (points.size > 1)
        dst[PC_POINT_AT_INFINITY] = src[tap_count - 1];
    PC_UNROLLED (pair, count_pairs(points)) {
        vec halves[2] = {src[0], src[1]};
        PC_UNROLLED (i, tap_count)
            if (i >= 2)
                halves[i % 2] = add_scaled(halves[i % 2], raise_point(points, pair, i - i % 2), src[i]);
        dst[2 + 2 * pair] = add_scaled(halves[0], get_point(points, pair), halves[1]);
        dst[3 + 2 * pair] = add_scaled(halves[0], -get_point(points, pair), halves[1]);
    }
}

PC_INLINE void transform_output(vec *dst, const vec *src, point_set points, int output_count) {
    dst[0] = src[0];
    PC_UNROLLED (pair, count_pairs(points)) {
        const vec halves[2] = {src[2 + 2 * pair] + src[3 + 2 * pair], src[2 + 2 * pair] - src[3 + 2 * pair]};
        PC_UNROLLED (i, output_count) {
            if (pair == 0 && i == output_count - 1)
                dst[i] = src[PC_POINT_AT_INFINITY];
            if (pair == 0 && i > 0 && i < output_count - 1)
                dst[i] = halves[i % 2] * (real)raise_point(points, pair, i);
            else
                dst[i] = add_scaled(dst[i], raise_point(points, pair, i), halves[i % 2]);
        }
    }
}

typedef enum {
    INPUT,
    PADDED_INPUT, // some inputs are zero
    FILTER,
    OUTPUT,              // without an epilogue
    OUTPUT_FULL_TILE,    // with one, for all outputs, in whole vectors
    OUTPUT_PARTIAL_TILE, // with one, for any part of them
} transform_kind;

// `term_count` counts the taps of a filter transform, or the outputs of an output transform. `valid_mask` has a bit for
// each input of PADDED_INPUT that exists.
PC_INLINE void run_pass(pc_winograd_pass pass, transform_kind kind, point_set points, int term_count,
                        unsigned valid_mask, int valid_count, const pc_epilogue *optional_epilogue) {
    const bool has_epilogue = kind == OUTPUT_FULL_TILE || kind == OUTPUT_PARTIAL_TILE;
    const bool is_output = kind == OUTPUT || has_epilogue;
    const pc_epilogue epilogue = has_epilogue ? *optional_epilogue : (pc_epilogue){0};
    const int load_count = kind == FILTER ? term_count : points.size;
    const int store_count = is_output ? term_count : points.size;
    if (!has_epilogue && pass.inner.src_stride == pass.length && pass.inner.dst_stride == pass.length) {
        pass.length *= pass.inner.count;
        pass.inner.count = 1;
    }
    for (int64_t i = 0; i < pass.outer.count; i++)
        for (int64_t j = 0; j < pass.inner.count; j++) {
            const real *src = pass.src + i * pass.outer.src_stride + j * pass.inner.src_stride;
            const ptrdiff_t offset = i * pass.outer.dst_stride + j * pass.inner.dst_stride;
            for (int64_t lane = 0; lane < pass.length; lane += PC_LANES) {
                vec inputs[MAX_TILE_SIZE], results[MAX_TILE_SIZE];
                const real *src_vector = src + lane;
                PC_OPAQUE(src_vector);
                PC_UNROLLED (k, load_count) {
                    inputs[k] = kind != PADDED_INPUT || valid_mask >> k & 1 ? vload(src_vector + k * pass.src_stride)
                                                                            : vsplat(0);
                    PC_IN_REGISTER(inputs[k]);
                }
                if (kind == INPUT || kind == PADDED_INPUT)
                    transform_input(results, inputs, points);
                if (kind == FILTER)
                    transform_filter(results, inputs, points, term_count);
                if (is_output)
                    transform_output(results, inputs, points, term_count);

                // The stores go to several rows at once, which hardware prefetchers follow badly.
                const real *next_tiles = pass.dst + offset + lane + pass.inner.count * pass.inner.dst_stride;
                if (epilogue.prefetches_output)
                    PC_UNROLLED (k, store_count)
                        __builtin_prefetch(next_tiles + k * pass.dst_stride, 1);

                const tile_shape shape = {
                    .row_count = store_count,
                    .column_count = 1,
                    .valid_row_count = kind == OUTPUT_PARTIAL_TILE ? valid_count : store_count,
                    .last_lanes = kind == OUTPUT_PARTIAL_TILE ? pc_min(PC_LANES, pass.length - lane) : PC_LANES,
                    .row_stride = pass.dst_stride,
                };
                vec tile[TILE_ROWS][TILE_COLUMNS];
                PC_UNROLLED (k, store_count)
                    tile[k][0] = results[k];
                store_tile(tile, shape, &epilogue, BIAS_PER_LANE, lane, pass.dst, offset + lane);
            }
        }
}

// X(size, full_size, term_count) for every variant. The first four points of size 8 are those of size 4.
#define EACH_FULL_VARIANT(X)                                                                                           \
    X(1, 1, 1)                                                                                                         \
    X(4, 4, 2)                                                                                                         \
    X(4, 4, 3)                                                                                                         \
    X(6, 6, 2) X(6, 6, 3) X(6, 6, 4) X(6, 6, 5) X(8, 8, 2) X(8, 8, 3) X(8, 8, 4) X(8, 8, 5) X(8, 8, 6) X(8, 8, 7)
#define EACH_EDGE_VARIANT(X) X(4, 6, 2) X(4, 6, 3) X(6, 8, 2) X(6, 8, 3) X(6, 8, 4) X(6, 8, 5)
#define EACH_INPUT_VARIANT(X) X(1, 1, 0) X(4, 4, 0) X(6, 6, 0) X(8, 8, 0) X(4, 6, 0) X(6, 8, 0)
#define VARIANT_ID(size, full_size, term_count) (((size) * 16 + (full_size)) * 16 + (term_count))
#define CASE(size, full_size, term_count)                                                                              \
    case VARIANT_ID(size, full_size, term_count):                                                                      \
        run_pass(*pass, kind, (point_set){size, full_size}, term_count, valid_mask, valid_count, epilogue);            \
        return;

PC_INLINE void dispatch_pass(const pc_winograd_pass *pass, transform_kind kind, int term_count, unsigned valid_mask,
                             int valid_count, const pc_epilogue *epilogue) {
    const int full_size = pass->tile_size == 4 && pass->full_tile_size == 8 ? 4 : pass->full_tile_size;
    const int id = VARIANT_ID(pass->tile_size, full_size, term_count);
    if (kind == INPUT || kind == PADDED_INPUT)
        switch (id) { EACH_INPUT_VARIANT(CASE) }
    else
        switch (id) { EACH_FULL_VARIANT(CASE) }
    if (kind == OUTPUT || kind == OUTPUT_PARTIAL_TILE)
        switch (id) { EACH_EDGE_VARIANT(CASE) }
    PC_ASSERT(!"an unknown Winograd variant");
}

void pc_run_input_transform(const pc_winograd_pass *pass, int first_input, int end_input) {
    PC_ASSERT(first_input >= 0 && first_input <= end_input && end_input <= pass->tile_size);
    if (end_input - first_input == pass->tile_size)
        dispatch_pass(pass, INPUT, 0, 0, 0, NULL);
    else
        dispatch_pass(pass, PADDED_INPUT, 0, (1u << end_input) - (1u << first_input), 0, NULL);
}

void pc_run_filter_transform(const pc_winograd_pass *pass, int tap_count) {
    dispatch_pass(pass, FILTER, tap_count, 0, 0, NULL);
}

void pc_run_output_transform(const pc_winograd_pass *pass, int output_count, int valid_count,
                             const pc_epilogue *epilogue) {
    if (!epilogue)
        dispatch_pass(pass, OUTPUT, output_count, 0, 0, NULL);
    else if (valid_count == output_count && pass->length % PC_LANES == 0 && pass->tile_size == pass->full_tile_size)
        dispatch_pass(pass, OUTPUT_FULL_TILE, output_count, 0, valid_count, epilogue);
    else
        dispatch_pass(pass, OUTPUT_PARTIAL_TILE, output_count, 0, valid_count, epilogue);
}
