#include "kernels/moments.h"

#include "simd/vector.h"

enum {
    ACCUMULATORS = 2, // they hide the additions' latency, as do the rows and panels that overlap in time
    MAX_TERMS = 32,   // that one accumulator adds up
    ROW_CHUNK = ACCUMULATORS * MAX_TERMS * PC_LANES,
    COLUMN_STREAMS = 8, // any more would evict each other from the L1 cache at a stride of a power of 2
    PREFETCH_VALUES = 2048 / sizeof(real),
    MAX_PANELS = PC_MAX_LINES / PC_LANES,
};

// Of the deviations `center - value` and of their squares. With factors, of those and of `factor * deviation`.
typedef struct {
    vec sum, products;
} deviation_sums;

typedef struct {
    const real *values, *factors;
    bool has_factors;
    bool is_cached; // a pass before has read the values
} operands;

// Hardware prefetchers follow several interleaved lines badly. This covers `count` values, further on in memory.
PC_INLINE void prefetch_values(operands source, ptrdiff_t offset, int count) {
    if (source.is_cached)
        return;
    PC_UNROLLED (i, pc_ceil_div(count, PC_LINE_VALUES)) {
        const uintptr_t distance = (offset + PREFETCH_VALUES + i * PC_LINE_VALUES) * sizeof(real);
        __builtin_prefetch((const void *)((uintptr_t)source.values + distance), 0, 2);
        if (source.has_factors)
            __builtin_prefetch((const void *)((uintptr_t)source.factors + distance), 0, 2);
    }
}

PC_INLINE int count_panel_lines(const pc_lines *lines, int panel) {
    return pc_min(PC_LANES, lines->line_count - panel * PC_LANES);
}

PC_INLINE deviation_sums add_sums(deviation_sums a, deviation_sums b) {
    return (deviation_sums){.sum = a.sum + b.sum, .products = a.products + b.products};
}

PC_INLINE void add_terms(deviation_sums *sums, vec factor, vec deviation) {
    sums->sum += factor;
    sums->products = vfma(factor, deviation, sums->products);
}

PC_INLINE void add_vector(deviation_sums *sums, operands source, ptrdiff_t offset, int lanes, vec center) {
    const vec deviation = center - vload_partial(source.values + offset, lanes);
    add_terms(sums, source.has_factors ? vload_partial(source.factors + offset, lanes) : deviation, deviation);
}

// Over `count` vectors of `lanes` values that are `step` values apart.
PC_INLINE deviation_sums sum_deviations(operands source, ptrdiff_t offset, ptrdiff_t step, int count, int lanes,
                                        vec center) {
    deviation_sums sums[ACCUMULATORS] = {0};
    if (count % ACCUMULATORS)
        add_vector(&sums[0], source, offset, lanes, center);
    for (int64_t first = count % ACCUMULATORS; first < count; first += ACCUMULATORS) {
        if (__builtin_constant_p(step)) // only along a row
            prefetch_values(source, offset + first * step, ACCUMULATORS * PC_LANES);
        PC_UNROLLED (i, ACCUMULATORS)
            add_vector(&sums[i], source, offset + (first + i) * step, lanes, center);
    }
    return add_sums(sums[0], sums[1]);
}

// These three give one lane for each line. Null `centers` are -0, for which the subtraction compiles to nothing.
//
// The panels share cache lines, so they take turns on a few values of each line.
PC_INLINE void sum_columns(deviation_sums *sums, const pc_lines *lines, operands source, const vec *centers) {
    const ptrdiff_t step = lines->value_stride;
    const int panel_count = pc_count_vectors(lines->line_count);
    for (int panel = 0; panel < panel_count; panel++)
        sums[panel] = (deviation_sums){0};
    for (int64_t first = 0; first < lines->length; first += COLUMN_STREAMS) {
        const int count = pc_min(COLUMN_STREAMS, lines->length - first);
        const int whole_count = count == COLUMN_STREAMS ? lines->line_count / PC_LANES : 0;
#pragma GCC unroll 1
        for (int panel = 0; panel < whole_count; panel++) {
            if (step == lines->line_count)
                prefetch_values(source, (first + COLUMN_STREAMS) * step + panel * COLUMN_STREAMS * PC_LANES,
                                COLUMN_STREAMS * PC_LANES);
            sums[panel] =
                add_sums(sums[panel], sum_deviations(source, first * step + panel * PC_LANES, step, COLUMN_STREAMS,
                                                     PC_LANES, centers ? centers[panel] : vsplat(-0.0)));
        }
#pragma GCC unroll 1
        for (int panel = whole_count; panel < panel_count; panel++)
            sums[panel] = add_sums(sums[panel], sum_deviations(source, first * step + panel * PC_LANES, step, count,
                                                               count_panel_lines(lines, panel),
                                                               centers ? centers[panel] : vsplat(-0.0)));
    }
}

PC_INLINE deviation_sums sum_rows(const pc_lines *lines, int panel, operands source, const vec *centers) {
    const int line_count = count_panel_lines(lines, panel);
    const int vector_count = lines->length / PC_LANES;
    const int tail_lanes = lines->length % PC_LANES;
    const ivec tail_mask = ilanes() < isplat(tail_lanes);
    vec sums[PC_LANES], products[PC_LANES];
    for (int line = line_count; line < PC_LANES; line++)
        sums[line] = products[line] = vsplat(0);
#pragma GCC unroll 1
    for (int line = 0; line < line_count; line++) {
        const ptrdiff_t row = (panel * PC_LANES + line) * lines->line_stride;
        const vec center = vsplat(centers ? centers[panel][line] : (real)-0.0);
        deviation_sums row_sums = sum_deviations(source, row, PC_LANES, vector_count, PC_LANES, center);
        if (tail_lanes) {
            const ptrdiff_t tail = row + vector_count * PC_LANES;
            const vec deviation = vselect(tail_mask, center - vload_masked(source.values + tail, tail_mask), vsplat(0));
            add_terms(&row_sums, source.has_factors ? vload_masked(source.factors + tail, tail_mask) : deviation,
                      deviation);
        }
        sums[line] = row_sums.sum;
        products[line] = row_sums.products;
    }
    return (deviation_sums){.sum = vreduce_rows(sums, true), .products = vreduce_rows(products, true)};
}

PC_INLINE void sum_lines(deviation_sums *sums, const pc_lines *lines, operands source, const vec *centers) {
    if (lines->value_stride != 1)
        sum_columns(sums, lines, source, centers);
    else
        for (int panel = 0; panel < pc_count_vectors(lines->line_count); panel++)
            sums[panel] = sum_rows(lines, panel, source, centers);
}

PC_INLINE int64_t get_chunk_length(const pc_lines *lines) {
    return lines->value_stride == 1 ? ROW_CHUNK : PC_MOMENT_CHUNK;
}

// The chunk of each line that starts at its value `first`.
PC_INLINE pc_lines get_chunk(const pc_lines *lines, int64_t first) {
    pc_lines chunk = *lines;
    chunk.data += first * lines->value_stride;
    chunk.length = pc_min(get_chunk_length(lines), lines->length - first);
    return chunk;
}

// In float64, for any strides, and for values whose squares are out of float32's range.
__attribute__((noinline, cold)) static void compute_scalar_moments(pc_moments *moments, const pc_lines *lines,
                                                                   int line) {
    const real *values = lines->data + line * lines->line_stride;
    double sum = 0;
    for (int64_t i = 0; i < lines->length; i++)
        sum += values[i * lines->value_stride];
    const double mean = sum / lines->length;
    double squares = 0;
    for (int64_t i = 0; i < lines->length; i++) {
        const double deviation = values[i * lines->value_stride] - mean;
        squares += deviation * deviation;
    }
    moments->means[line % PC_LANES] = mean;
    moments->squared_deviations[line % PC_LANES] = squares;
}

// Converts the sums of one panel's deviations from `centers`.
static void store_moments(pc_moments *moments, const pc_lines *lines, int panel, vec centers, deviation_sums sums,
                          double epsilon) {
    const double reciprocal = 1.0 / lines->length;
    real center_lanes[PC_LANES], sum_lanes[PC_LANES], square_lanes[PC_LANES];
    vstore(center_lanes, centers);
    vstore(sum_lanes, sums.sum);
    vstore(square_lanes, sums.products);
    moments->count = lines->length;
#pragma GCC unroll 1 // an unrolled loop would not be vectorized
    for (int line = 0; line < PC_LANES; line++) {
        const double center_error = sum_lanes[line] * reciprocal;
        moments->means[line] = center_lanes[line] - center_error;
        moments->squared_deviations[line] = fabs(square_lanes[line] - sum_lanes[line] * center_error);
    }

    const ivec is_in_range = (sums.products < (real)INFINITY) & (sums.products + (real)epsilon > (real)1e-28);
    if (vsum(vselect(is_in_range, vsplat(0), vsplat(1))) > 0)
        for (int line = 0; line < count_panel_lines(lines, panel); line++)
            if (!is_in_range[line])
                compute_scalar_moments(moments, lines, panel * PC_LANES + line);
}

static void compute_chunk_moments(pc_moments *moments, const pc_lines *lines, double epsilon) {
    const int panel_count = pc_count_vectors(lines->line_count);
    if (lines->value_stride != 1 && lines->line_stride != 1) {
        for (int panel = 0; panel < panel_count; panel++)
            moments[panel] = (pc_moments){.count = lines->length};
        for (int line = 0; line < lines->line_count; line++)
            compute_scalar_moments(&moments[line / PC_LANES], lines, line);
        return;
    }
    deviation_sums totals[MAX_PANELS], sums[MAX_PANELS];
    vec centers[MAX_PANELS];
    sum_lines(totals, lines, (operands){.values = lines->data}, NULL);
    for (int panel = 0; panel < panel_count; panel++)
        centers[panel] = totals[panel].sum * (real)(-1.0 / lines->length);
    sum_lines(sums, lines, (operands){.values = lines->data, .is_cached = true}, centers);
    for (int panel = 0; panel < panel_count; panel++)
        store_moments(&moments[panel], lines, panel, centers[panel], sums[panel], epsilon);
}

// The pairwise update of Chan, Golub and LeVeque. An infinite mean merges as a sum does, or it would become NaN.
void pc_merge_moments(pc_moments *restrict moments, const pc_moments *restrict other) {
    const double weight = other->count / (moments->count + other->count);
    const double cross_weight = moments->count * weight;
    moments->count += other->count;
    for (int line = 0; line < PC_LANES; line++) {
        const double difference = other->means[line] - moments->means[line];
        moments->means[line] += (fabs(moments->means[line]) == INFINITY ? other->means[line] : difference) * weight;
        moments->squared_deviations[line] += other->squared_deviations[line] + difference * (difference * cross_weight);
    }
}

void pc_accumulate_moments(pc_moments *moments, const pc_lines *lines, double epsilon) {
    PC_ASSERT(lines->line_count <= PC_MAX_LINES);
    for (int64_t first = 0; first < lines->length; first += get_chunk_length(lines)) {
        const pc_lines chunk = get_chunk(lines, first);
        const bool is_first = !moments->count;
        pc_moments chunk_moments[MAX_PANELS];
        compute_chunk_moments(is_first ? moments : chunk_moments, &chunk, epsilon);
        for (int panel = 0; !is_first && panel < pc_count_vectors(lines->line_count); panel++)
            pc_merge_moments(&moments[panel], &chunk_moments[panel]);
    }
}

void pc_merge_products(pc_moments *restrict sums, const pc_moments *restrict other) {
    for (int line = 0; line < PC_LANES; line++) {
        sums->factor_sums[line] += other->factor_sums[line];
        sums->product_sums[line] += other->product_sums[line];
    }
}

static void add_products(pc_moments *sums, deviation_sums terms) {
    real sum_lanes[PC_LANES], product_lanes[PC_LANES];
    vstore(sum_lanes, terms.sum);
    vstore(product_lanes, terms.products);
#pragma GCC unroll 1
    for (int line = 0; line < PC_LANES; line++) {
        sums->factor_sums[line] += sum_lanes[line];
        sums->product_sums[line] -= product_lanes[line];
    }
}

void pc_accumulate_products(pc_moments *sums, const pc_lines *lines, const real *factors, const real *centers) {
    PC_ASSERT(lines->line_count <= PC_MAX_LINES && (lines->value_stride == 1 || lines->line_stride == 1));
    const int panel_count = pc_count_vectors(lines->line_count);
    vec panel_centers[MAX_PANELS];
    for (int panel = 0; panel < panel_count; panel++)
        panel_centers[panel] = vload_partial(centers + panel * PC_LANES, count_panel_lines(lines, panel));
    for (int64_t first = 0; first < lines->length; first += get_chunk_length(lines)) {
        const pc_lines chunk = get_chunk(lines, first);
        const operands source = {chunk.data, factors + first * lines->value_stride, .has_factors = true};
        deviation_sums terms[MAX_PANELS];
        sum_lines(terms, &chunk, source, panel_centers);
        for (int panel = 0; panel < panel_count; panel++)
            add_products(&sums[panel], terms[panel]);
    }
}
