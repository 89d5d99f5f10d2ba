// The kernels of the filters. Each maps rows of contiguous values to rows, through tables of row pointers, and so
// serves any axis: a vertical tap is another entry of the table, and a horizontal tap is an offset.
//
// Nothing here depends on the instruction set or the type.
#pragma once

#include "tensor/tensor.h"

// Output row i reads src[i * row_step + tap.row] + tap.offset.
typedef struct {
    int64_t row;
    ptrdiff_t offset; // in values
} pc_tap;

// A register tile consists of steps: adjacent vectors of one row, or else the same vectors of adjacent rows. In a
// chain, each further weight has its `first` tap one step later and its `second` tap one step earlier, so that the
// weights share their loads.
enum { PC_MAX_CHAIN = 5, PC_TILE_ROWS = 4, PC_MAX_SHARED_ROWS = 7 };

typedef struct {
    pc_tap first, second;
    union {
        double float64;
        float float32;
        int16_t int16; // over 2^15
    } weights[PC_MAX_CHAIN];
} pc_term;

// A term weights first + second, first - second, or first alone. The number is the length of its chain.
typedef enum {
    PC_SUM_2,
    PC_SUM_1,
    PC_DIFFERENCE_2,
    PC_DIFFERENCE_1,
    PC_SINGLE_5,
    PC_SINGLE_4,
    PC_SINGLE_3,
    PC_SINGLE_2,
    PC_SINGLE_1,
    PC_TERM_KINDS,
} pc_term_kind;

PC_INLINE int pc_get_chain_length(pc_term_kind kind) {
    return (kind <= PC_SUM_1 ? PC_SUM_1 : kind <= PC_DIFFERENCE_1 ? PC_DIFFERENCE_1 : PC_SINGLE_1) - kind + 1;
}

// The sign of the second tap, or 0 without one.
PC_INLINE int pc_get_second_sign(pc_term_kind kind) { return kind <= PC_SUM_1 ? 1 : kind <= PC_DIFFERENCE_1 ? -1 : 0; }

typedef struct {
    pc_term *terms; // ordered by kind
    int64_t counts[PC_TERM_KINDS];
    int64_t row_step;
    bool steps_by_row;  // `row_step` is then 1, and a batch has a multiple of PC_TILE_ROWS rows
    int64_t group_size; // then, single taps come in groups of so many terms that read the same rows
    bool shares_rows;   // an extremum of 3 to PC_MAX_SHARED_ROWS adjacent rows, with a `row_step` of 1

    // Floats only
    bool divides; // each sum
    double divisor;
    int64_t optional_count; // in a magnitude, so many last terms have a weight of 0 that only an infinity can show

    // Fixed point only
    bool widens;      // from uint8, with weights that are plain integers; only where pc_can_widen() holds
    bool narrows;     // to uint8
    int output_shift; // to the right, with rounding
} pc_row_pass;

PC_INLINE int64_t pc_count_pass_terms(const pc_row_pass *pass) {
    int64_t count = 0;
    for (int kind = 0; kind < PC_TERM_KINDS; kind++)
        count += pass->counts[kind];
    return count;
}

// Whether its terms are those of a symmetric kernel of 2, 3 or 5 taps, or one difference.
PC_INLINE bool pc_can_widen(const pc_row_pass *pass) {
    const int64_t pair_count = pass->counts[PC_SUM_1];
    const int64_t single_count = pass->counts[PC_SINGLE_1];
    const int64_t term_count = pc_count_pass_terms(pass);
    if (term_count == 1)
        return !pass->steps_by_row && (pair_count || pass->counts[PC_DIFFERENCE_1]);
    return !pass->steps_by_row && single_count == 1 && pair_count + 1 == term_count && pair_count <= 2;
}

// Memory that a later stage will access. A kernel prefetches as many values of it as the batch has.
typedef struct {
    uintptr_t start; // need not be valid
    ptrdiff_t row_stride;
    int item_size; // 0 for no prefetches
} pc_prefetch_range;

// The rows are at least one vector long. A partial last vector is computed as a whole one that overlaps the one before.
typedef struct {
    char *const *src, *const *dst; // the latter are evenly spaced, but for extra rows of `steps_by_row`
    int64_t row_count, length;
    pc_prefetch_range next_src, next_dst;
} pc_row_batch;

// A gradient has one term. Its weights smooth the outer differences and the central one, and its second tap is the
// second pixel.
typedef enum { PC_NO_GRADIENT, PC_GRADIENT_HORIZONTAL, PC_GRADIENT_VERTICAL, PC_GRADIENT_MAGNITUDE } pc_gradient_kind;

typedef enum { PC_ROW_SUM, PC_ROW_MAXIMUM, PC_ROW_MINIMUM } pc_row_reduction;

enum { PC_MAX_SCAN_STEPS = 8 };

// carry = carry and `src`, reduced; dst = `suffix` and carry, reduced. `suffix` may be null, and `dst` may be `src`.
typedef struct {
    const char *src, *suffix;
    char *dst;
} pc_scan_step;

// A running reduction down the columns, which stays in registers from one step to the next.
typedef struct {
    pc_scan_step steps[PC_MAX_SCAN_STEPS];
    int step_count;
    int64_t length;
    char *carry;          // a row that receives the result of the last step
    const void *identity; // the initial carry, or null to continue from that row
} pc_scan;

// An entry is null if the accumulator type does not offer it.
typedef struct {
    pyconv_type type;
    int lane_count;
    const void *identities[3]; // of each pc_row_reduction

    // Reduces the first taps of PC_SINGLE_1 terms, without weights. It may work in place.
    void (*reduce)(pc_row_reduction reduction, const pc_row_pass *pass, const pc_row_batch *batch);
    void (*scan)(pc_row_reduction reduction, const pc_scan *scan);
    // dst = factor * src. In fixed point, `src` is uint8 and `factor` is a power of two.
    void (*scale)(double factor, const pc_row_batch *batch);
    // Shifts sums that fill all 16 bits of a lane to the right.
    void (*shift)(int shift, const pc_row_batch *batch);
    void (*sum_weighted)(const pc_row_pass *pass, const pc_row_batch *batch);
    void (*compute_gradient)(pc_gradient_kind kind, const pc_row_pass *pass, const pc_row_batch *batch);

    // The Euclidean norm of 1 to 3 weighted sums.
    void (*compute_magnitude)(const pc_row_pass *passes, int pass_count, const pc_row_batch *batch);
    // dst[row][i] = src[row][i] / (row_divisors[row] * column_divisors[i])
    void (*divide)(const double *row_divisors, const void *column_divisors, const pc_row_batch *batch);
    // Conversions from and to any storage type and layout.
    void (*load)(const pyconv_tensor *dst, const pyconv_tensor *src);
    void (*store)(const pyconv_tensor *dst, const pyconv_tensor *src);
} pc_filter_kernels;
