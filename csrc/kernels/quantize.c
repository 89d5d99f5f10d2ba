#include "kernels/quantize.h"

#include "kernels/gemm_microkernel.h"
#include "simd/int16_pairs.h"

// Rounding adds at most 16 to a norm, and (32700 + 16) * (65000 + 16) < 2^31. No term may exceed the smaller norm.
static const real ROW_NORM = 32700;
static const real COLUMN_NORM = 65000;

static const real ROUNDING_OFFSET = 0x1.8p23; // adding it leaves an integer in the low bits
static const real CLAMPED_INFINITY = 0x1p100;

enum { MEASURED_TERMS = 8 }; // of a column, in one iteration

pc_int16_format pc_divide_into_chunks(int64_t term_count, int64_t max_chunk_terms) {
    const int64_t unit = 2 * PC_GEMM_UNROLL;
    const int64_t chunk_terms = pc_round_up(pc_split_evenly(term_count, max_chunk_terms / unit * unit), unit);
    return (pc_int16_format){term_count, pc_ceil_div(term_count, chunk_terms), chunk_terms / 2};
}

// ---- What rows and columns share. Each lane is one chunk, and its `measure` is the square that becomes ROW_NORM².
//
// Where a square overflows or underflows, the values are multiplied by a power of two and measured again. The other
// chunks then have a prescale of 1, so their bits do not depend on their neighbors.

PC_INLINE vec choose_prescales(vec measure) {
    return vselect(measure < vsplat(0x1p-80), vsplat(0x1p90),
                   vselect(measure > vsplat(0x1p100), vsplat(0x1p-80), vsplat(1)));
}

PC_INLINE bool are_all_one(vec prescales) { return vsum(prescales) == PC_LANES; }

typedef struct {
    vec scale;      // of the integers
    vec multiplier; // of the prescaled values
} scaling;

PC_INLINE scaling choose_scaling(vec measure, vec prescale) {
    const vec min_step = vsqrt(measure) * (1 / ROW_NORM);
    vec scale = min_step / prescale;
    scale = (vec)((ivec)scale - (scale * prescale < min_step)); // a subnormal one is rounded up
    const vec step = scale * prescale;
    const vec multiplier = vselect(step > vsplat(0), 1 / step, vsplat(0));
    return (scaling){scale, vselect(step == vsplat(INFINITY), vsplat(1 / CLAMPED_INFINITY), multiplier)};
}

// The first `count` lanes, for any count.
PC_INLINE vec load_values(const real *src, int64_t count) {
    return count >= PC_LANES ? vload(src) : count > 0 ? vload_partial(src, count) : vsplat(0);
}

PC_INLINE vec make_words(vec low, vec high, vec multiplier, vec prescale, bool is_prescaled) {
    vec halves[] = {low, high};
    PC_UNROLLED (i, 2) {
        if (is_prescaled)
            halves[i] = vmin(vsplat(CLAMPED_INFINITY), vmax(vsplat(-CLAMPED_INFINITY), halves[i] * prescale));
        halves[i] = vfma(halves[i], multiplier, vsplat(ROUNDING_OFFSET));
    }
    return (vec)(((word_vec)halves[0] & 0xffff) | (word_vec)halves[1] << 16);
}

// ---- Rows, PC_LANES at a time

typedef struct {
    const real *src[PC_LANES];
    real *dst;
    ptrdiff_t dst_stride;
    int row_count; // the other sources repeat the last row
    int64_t term_count, k;
} row_chunks;

PC_INLINE vec measure_rows(const row_chunks *rows, const real *prescales) {
    vec sums[PC_LANES];
    PC_UNROLLED (r, PC_LANES)
        sums[r] = vsplat(0);
#define ADD_SQUARES(count)                                                                                             \
    PC_UNROLLED (r, PC_LANES) {                                                                                        \
        vec values = load_values(rows->src[r] + j, count);                                                             \
        if (prescales)                                                                                                 \
            values *= prescales[r];                                                                                    \
        PC_IN_REGISTER(values);                                                                                        \
        sums[r] = vfma(values, values, sums[r]);                                                                       \
    }
    int64_t j = 0;
    for (; j + PC_LANES <= rows->term_count; j += PC_LANES)
        ADD_SQUARES(PC_LANES)
    if (j < rows->term_count)
        ADD_SQUARES(rows->term_count - j)
#undef ADD_SQUARES
    return vreduce_rows(sums, true);
}

PC_INLINE void store_rows(const row_chunks *rows, vec measure, vec prescales, bool is_prescaled) {
    const scaling scalings = choose_scaling(measure, prescales);
    const int64_t k = rows->k;
    const int64_t term_count = rows->term_count;
    for (int r = 0; r < rows->row_count; r++) {
        const real *src = rows->src[r];
        real *dst = rows->dst + r * rows->dst_stride;
        const vec multiplier = vsplat(scalings.multiplier[r]);
        const vec prescale = vsplat(prescales[r]);
        int64_t j = 0;
#pragma GCC unroll 2
        for (; j + k + PC_LANES <= term_count; j += PC_LANES)
            vstore(dst + j, make_words(vload(src + j), vload(src + j + k), multiplier, prescale, is_prescaled));
        for (; j < k; j += PC_LANES) {
            const vec low = load_values(src + j, term_count - j);
            const vec high = load_values(src + j + k, term_count - j - k);
            vstore(dst + j, make_words(low, high, multiplier, prescale, is_prescaled));
        }
        dst[k] = scalings.scale[r];
    }
}

static void quantize_row_chunks(const row_chunks *rows) {
    const vec measure = measure_rows(rows, NULL);
    const vec prescales = choose_prescales(measure);
    if (are_all_one(prescales)) {
        store_rows(rows, measure, vsplat(1), false);
        return;
    }
    real factors[PC_LANES];
    vstore(factors, prescales);
    store_rows(rows, measure_rows(rows, factors), prescales, true);
}

// Copies the terms of a chunk that spans several taps. It starts at term `offset` of `tap`.
static void gather_terms(real buffer[][PC_MAX_CHUNK_TERMS + PC_LANES], const real *const *rows,
                         const pc_offset_pair *tap, int64_t tap_terms, int64_t offset, int64_t term_count) {
    for (int64_t first = 0; first < term_count; tap++) {
        const int64_t count = pc_min(tap_terms - offset, term_count - first);
        for (int64_t j = 0; j < count; j += PC_LANES)
            PC_UNROLLED (r, PC_LANES)
                vstore(buffer[r] + first + j, load_values(rows[r] + tap->a + offset + j, count - j));
        first += count;
        offset = 0;
    }
}

void pc_quantize_rows(real *dst, ptrdiff_t dst_stride, const pc_gemm *gemm, const pc_int16_format *format) {
    PC_ASSERT(PC_BITS == 32 && format->term_count == gemm->tap_count * gemm->k);
    PC_ASSERT(gemm->a_k_stride == 1 || gemm->k == 1);
    _Alignas(PC_CACHE_LINE) real buffer[PC_LANES][PC_MAX_CHUNK_TERMS + PC_LANES];
    row_chunks chunks = {.dst_stride = dst_stride, .k = format->k};
    for (int64_t first_row = 0; PC_BITS == 32 && first_row < gemm->m; first_row += PC_LANES) {
        chunks.row_count = pc_min(PC_LANES, gemm->m - first_row);
        chunks.dst = dst + first_row * dst_stride;
        const real *rows[PC_LANES];
        for (int r = 0; r < PC_LANES; r++) {
            const int64_t row = first_row + pc_min(r, chunks.row_count - 1);
            rows[r] = gemm->a + (gemm->a_row_offsets ? gemm->a_row_offsets[row] : row * gemm->a_row_stride);
        }
        const pc_offset_pair *tap = gemm->tap_offsets;
        int64_t offset = 0; // within the tap
        for (int64_t first = 0; first < format->term_count; first += chunks.term_count) {
            chunks.term_count = pc_min(2 * format->k, format->term_count - first);
            const bool spans_taps = offset + chunks.term_count > gemm->k;
            if (spans_taps)
                gather_terms(buffer, rows, tap, gemm->k, offset, chunks.term_count);
            for (int r = 0; r < PC_LANES; r++)
                chunks.src[r] = spans_taps ? buffer[r] : rows[r] + tap->a + offset;
            quantize_row_chunks(&chunks);
            chunks.dst += pc_get_int16_chunk_size(format);
            for (offset += chunks.term_count; offset >= gemm->k; offset -= gemm->k)
                tap++;
        }
    }
}

// ---- Columns. Both passes stream along the source's rows.

typedef struct {
    const real *src;
    ptrdiff_t term_stride;
    int64_t column_count, term_count;
    vec measures[PC_MAX_QUANTIZED_COLUMNS / PC_LANES], prescales[PC_MAX_QUANTIZED_COLUMNS / PC_LANES];
} column_chunks;

PC_INLINE void add_column_squares(column_chunks *columns, vec *maxima, const real *src, int term_count,
                                  bool is_prescaled) {
    const int64_t column_count = columns->column_count;
    const ptrdiff_t term_stride = columns->term_stride;
    for (int64_t i = 0; i * PC_LANES < column_count; i++) {
        vec sum = vsplat(0);
        vec max = maxima[i];
        PC_UNROLLED (term, term_count) {
            vec values = load_values(src + term * term_stride + i * PC_LANES, column_count - i * PC_LANES);
            if (is_prescaled)
                values *= columns->prescales[i];
            values *= values;
            sum = term ? sum + values : values;
            max = vmax(values, max);
        }
        columns->measures[i] += sum;
        maxima[i] = max;
    }
}

PC_INLINE void measure_columns(column_chunks *columns, bool is_prescaled) {
    const int64_t vector_count = pc_count_vectors(columns->column_count);
    vec maxima[PC_MAX_QUANTIZED_COLUMNS / PC_LANES];
    memset(maxima, 0, vector_count * sizeof(vec));
    memset(columns->measures, 0, vector_count * sizeof(vec));
    int64_t term = 0;
    for (; term + MEASURED_TERMS <= columns->term_count; term += MEASURED_TERMS)
        add_column_squares(columns, maxima, columns->src + term * columns->term_stride, MEASURED_TERMS, is_prescaled);
    for (; term < columns->term_count; term++)
        add_column_squares(columns, maxima, columns->src + term * columns->term_stride, 1, is_prescaled);
    const real norm_ratio = ROW_NORM / COLUMN_NORM;
    for (int64_t i = 0; i < vector_count; i++) {
        const vec measure = vmax(maxima[i], columns->measures[i] * (norm_ratio * norm_ratio));
        const ivec is_padding = ilanes() >= isplat(columns->column_count - i * PC_LANES);
        columns->measures[i] = vselect(is_padding, vsplat(1), measure);
    }
}

// Stores a chunk of one panel, whose columns are the vectors [first, first + vector_count).
PC_INLINE void store_panel(real *dst, const column_chunks *columns, int64_t first, int vector_count, int64_t k,
                           bool is_prescaled) {
    const int64_t width = vector_count * PC_LANES;
    const int64_t term_count = columns->term_count;
    const ptrdiff_t stride = columns->term_stride;
    for (int64_t i = first; i < first + vector_count; i++, dst += PC_LANES) {
        const vec prescale = is_prescaled ? columns->prescales[i] : vsplat(1);
        const scaling scalings = choose_scaling(columns->measures[i], prescale);
        const real *src = columns->src + i * PC_LANES;
        const int64_t lanes = columns->column_count - i * PC_LANES;
        const int64_t whole_count = lanes >= PC_LANES ? term_count - k : 0;
        int64_t j = 0;
#pragma GCC unroll 2
        for (; j < whole_count; j++)
            vstore(dst + j * width, make_words(vload(src + j * stride), vload(src + (j + k) * stride),
                                               scalings.multiplier, prescale, is_prescaled));
        for (; j < k; j++) {
            const vec low = load_values(src + j * stride, j < term_count ? lanes : 0);
            const vec high = load_values(src + (j + k) * stride, j + k < term_count ? lanes : 0);
            vstore(dst + j * width, make_words(low, high, scalings.multiplier, prescale, is_prescaled));
        }
        vstore(dst + k * width, scalings.scale);
    }
}

void pc_quantize_columns(real *dst, int64_t width, const real *src, ptrdiff_t term_stride, int64_t column_count,
                         const pc_int16_format *format) {
    PC_ASSERT(PC_BITS == 32 && column_count <= PC_MAX_QUANTIZED_COLUMNS && width % PC_LANES == 0);
    const int64_t vector_count = pc_count_vectors(column_count);
    column_chunks columns; // an initializer would clear all of it first
    columns.term_stride = term_stride;
    columns.column_count = column_count;
    for (int64_t chunk = 0; PC_BITS == 32 && chunk < format->chunk_count; chunk++) {
        columns.src = src + chunk * 2 * format->k * term_stride;
        columns.term_count = pc_min(2 * format->k, format->term_count - chunk * 2 * format->k);
        measure_columns(&columns, false);
        bool is_prescaled = false;
        for (int64_t i = 0; i < vector_count; i++) {
            columns.prescales[i] = choose_prescales(columns.measures[i]);
            is_prescaled |= !are_all_one(columns.prescales[i]);
        }
        if (is_prescaled)
            measure_columns(&columns, true);
        for (int64_t i = 0; i < vector_count; i += width / PC_LANES) {
            const int panel_vectors = pc_min(width / PC_LANES, vector_count - i);
            real *panel = dst + pc_get_int16_panel_size(format, i * PC_LANES) +
                          chunk * (format->k + 1) * panel_vectors * PC_LANES;
            if (is_prescaled)
                store_panel(panel, &columns, i, panel_vectors, format->k, true);
            else
                store_panel(panel, &columns, i, panel_vectors, format->k, false);
        }
    }
}

// ---- The GEMM

void pc_set_int16_operands(pc_gemm *gemm, const pc_int16_format *format, int64_t width, pc_offset_pair *taps) {
    for (int64_t chunk = 0; chunk < format->chunk_count; chunk++)
        taps[chunk] =
            (pc_offset_pair){.a = chunk * pc_get_int16_chunk_size(format), .b = chunk * (format->k + 1) * width};
    gemm->is_int16 = true;
    gemm->k = format->k;
    gemm->tap_count = format->chunk_count;
    gemm->tap_offsets = taps;
    gemm->a_k_stride = 1;
    gemm->b_k_stride = width;
    gemm->nr = width;
}

double pc_estimate_int16_gemm_cycles(int64_t m, int64_t n, pc_int16_format format) {
    const double word_cost = vhas_fused_pairs() ? pc_tuning.fused_int16_word_cost : pc_tuning.int16_word_cost;
    const int64_t chunk_cost = ceil(format.k * word_cost + pc_tuning.int16_chunk_cost);
    return pc_estimate_gemm_cycles(m, n, format.chunk_count * chunk_cost, chunk_cost);
}

double pc_estimate_row_quantization_cycles(double count, pc_int16_format format, int64_t tap_count) {
    const double gathered_vectors = tap_count > 1 ? tap_count * pc_count_vectors(format.term_count / tap_count) : 0;
    return count * (format.chunk_count * (pc_tuning.quantized_chunk_cycles +
                                          pc_tuning.quantized_row_vector_cycles * 2 * pc_count_vectors(format.k)) +
                    pc_tuning.quantized_gather_cycles * gathered_vectors);
}
