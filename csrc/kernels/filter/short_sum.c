// Weighted sums of a few taps, whose pointers and weights stay in registers along a row.
#include "kernels/filter/kernels.h"

#if PC_HAS_ARITHMETIC
#include "kernels/filter/weighted_result.h"

enum { MAX_TERMS = 6, UNROLL = 4 };

// Compile-time constants. The pairs precede the single taps.
typedef struct {
    int pair_count, sign, single_count;
    bool widens;
} sum_shape;

typedef struct {
    const char *firsts[MAX_TERMS], *seconds[MAX_TERMS];
    vec weights[MAX_TERMS];
} row_operands;

PC_INLINE void sum_vectors(sum_shape shape, const row_operands *operands, const pc_row_pass *pass, char *dst, int64_t x,
                           int count) {
    vec sums[UNROLL];
    PC_UNROLLED (v, count) {
        sums[v] = get_initial_sum(pass);
        PC_UNROLLED (i, shape.pair_count + shape.single_count) {
            vec value = load_source(operands->firsts[i], x + v * PC_LANES, shape.widens);
            if (i < shape.pair_count) {
                const vec second = load_source(operands->seconds[i], x + v * PC_LANES, shape.widens);
                value = shape.sign > 0 ? vadd(value, second) : vsubtract(value, second);
            }
            sums[v] =
                shape.widens ? vadd(sums[v], operands->weights[i] * value) : vfma(operands->weights[i], value, sums[v]);
        }
    }
    if (scales_sums(pass))
        PC_UNROLLED (v, count)
            sums[v] = scale_sum(sums[v], pass);
    store_vectors(dst, x, sums, count, pass->narrows);
}

PC_INLINE void sum_rows(sum_shape shape, const pc_row_pass pass, const pc_row_batch batch) {
    const ptrdiff_t item_size = shape.widens ? 1 : sizeof(real);
    row_operands operands;
    PC_UNROLLED (i, shape.pair_count + shape.single_count)
        operands.weights[i] = load_weight(&pass.terms[i], 0);
    for (int64_t row = 0; row < batch.row_count; row++) {
        char *const *src = batch.src + row * pass.row_step;
        PC_UNROLLED (i, shape.pair_count + shape.single_count) {
            operands.firsts[i] = src[pass.terms[i].first.row] + pass.terms[i].first.offset * item_size;
            operands.seconds[i] = src[pass.terms[i].second.row] + pass.terms[i].second.offset * item_size;
        }
        char *dst = batch.dst[row];
        prefetcher cursors = start_prefetcher(&batch, row, UNROLL);
        int64_t x = 0;
        for (; x + UNROLL * PC_LANES <= batch.length; x += UNROLL * PC_LANES) {
            prefetch_tile(&cursors, UNROLL, SOURCE_ITEM_SIZE);
            sum_vectors(shape, &operands, &pass, dst, x, UNROLL);
            PC_OPAQUE(x); // one index for all rows, not a pointer for each
        }
        for (; x < batch.length; x += PC_LANES)
            sum_vectors(shape, &operands, &pass, dst, pc_min(x, batch.length - PC_LANES), 1);
    }
}

// X(pairs, sign, singles, widens), for symmetric kernels and boxes, single taps, derivatives, and bytes.
// clang-format off
#define EACH_SHAPE(X)                                                                                                  \
    X(1, 1, 0, 0) X(1, 1, 1, 0) X(2, 1, 0, 0) X(2, 1, 1, 0) X(2, 1, 2, 0) X(3, 1, 0, 0) X(3, 1, 1, 0) X(4, 1, 1, 0)    \
    X(0, 1, 1, 0) X(0, 1, 3, 0)                                                                                        \
    X(1, -1, 0, 0) X(1, -1, 1, 0) X(2, -1, 0, 0) X(2, -1, 1, 0) X(4, -1, 0, 0) X(4, -1, 1, 0) X(6, -1, 0, 0)           \
    X(1, 1, 0, 1) X(1, 1, 1, 1) X(2, 1, 1, 1) X(1, -1, 0, 1)
// clang-format on

static bool has_shape(const pc_row_pass *pass, sum_shape shape) {
    return pass->counts[shape.sign > 0 ? PC_SUM_1 : PC_DIFFERENCE_1] == shape.pair_count &&
           pass->counts[PC_SINGLE_1] == shape.single_count && pass->widens == shape.widens;
}

bool pc_sum_few_taps(const pc_row_pass *pass, const pc_row_batch *batch) {
    const int64_t term_count = pc_count_pass_terms(pass);
#define TRY_SHAPE(pairs, sign, singles, widens)                                                                        \
    if ((PC_IS_FIXED_POINT || !widens) && term_count == pairs + singles &&                                             \
        has_shape(pass, (sum_shape){pairs, sign, singles, widens})) {                                                  \
        sum_rows((sum_shape){pairs, sign, singles, widens}, *pass, *batch);                                            \
        return true;                                                                                                   \
    }
    EACH_SHAPE(TRY_SHAPE)
    return false;
}
#endif
