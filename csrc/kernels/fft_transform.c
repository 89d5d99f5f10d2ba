#include "kernels/fft_transform.h"

#include <pthread.h>

#include "simd/vector.h"

// exp(2 pi i turns). Whole quarter turns are taken out first, since they would add to the angle's rounding error.
static pc_complex compute_root(double turns) {
    const int quarter_count = 4 * turns + 0.5;
    const double angle = 2 * 3.14159265358979323846 * (turns - 0.25 * quarter_count);
    const real re = cos(angle);
    const real im = sin(angle);
    return (pc_complex[]){{re, im}, {-im, re}, {-re, -im}, {im, -re}}[quarter_count % 4];
}

// After passes that split a chunk into n blocks, block b has turns / n + reverse_bits(b), whatever n is.
static double reverse_bits(unsigned index) {
    double fraction = 0;
    for (double bit = 0.5; index; index /= 2, bit /= 2)
        fraction += index % 2 * bit;
    return fraction;
}

// The second term's share of each twiddle factor, by power or stage, real or imaginary part, and block.
static _Alignas(PC_CACHE_LINE) real pass_factors[3][2][PC_FFT_CHUNK_VECTORS / 4];
static _Alignas(PC_CACHE_LINE) real lane_factors[PC_LANE_BITS][2][PC_FFT_CHUNK_VECTORS];

static void compute_block_factors(void) {
    for (int block = 0; block < PC_FFT_CHUNK_VECTORS; block++) {
        for (int power = 1; power <= 3 && block < PC_FFT_CHUNK_VECTORS / 4; power++) {
            const pc_complex root = compute_root(reverse_bits(block) * power / 4);
            pass_factors[power - 1][0][block] = root.re;
            pass_factors[power - 1][1][block] = root.im;
        }
        for (int stage = 0; stage < PC_LANE_BITS; stage++) {
            const pc_complex root = compute_root(reverse_bits(block) / (2 << stage));
            lane_factors[stage][0][block] = root.re;
            lane_factors[stage][1][block] = root.im;
        }
    }
}

typedef struct {
    vec re, im;
} complex_vec;

PC_INLINE complex_vec load_complex(const real *re, const real *im) {
    complex_vec value = {.re = vload(re), .im = vload(im)};
    PC_IN_REGISTER(value.re);
    PC_IN_REGISTER(value.im);
    return value;
}

PC_INLINE void store_complex(real *re, real *im, complex_vec value) {
    vstore(re, value.re);
    vstore(im, value.im);
}

PC_INLINE complex_vec splat_complex(pc_complex value) { return (complex_vec){vsplat(value.re), vsplat(value.im)}; }
PC_INLINE complex_vec add_complex(complex_vec a, complex_vec b) { return (complex_vec){a.re + b.re, a.im + b.im}; }
PC_INLINE complex_vec subtract_complex(complex_vec a, complex_vec b) { return (complex_vec){a.re - b.re, a.im - b.im}; }

// a * b, or a * conj(b)
PC_INLINE complex_vec multiply_complex(complex_vec a, complex_vec b, bool conjugate) {
    if (conjugate)
        return (complex_vec){.re = vfma(a.re, b.re, a.im * b.im), .im = vfma(-a.re, b.im, a.im * b.re)};
    return (complex_vec){.re = vfma(a.re, b.re, -(a.im * b.im)), .im = vfma(a.re, b.im, a.im * b.re)};
}

// (a, b) = (a + b, a - b), with b times i first if `rotates`. The inverse undoes that, but for a factor of 2.
PC_INLINE void apply_butterfly(complex_vec *a, complex_vec *b, bool rotates, bool inverse) {
    const complex_vec first = *a;
    const complex_vec second = *b;
    if (rotates && !inverse) {
        *a = (complex_vec){first.re - second.im, first.im + second.re};
        *b = (complex_vec){first.re + second.im, first.im - second.re};
        return;
    }
    *a = add_complex(first, second);
    *b = rotates ? (complex_vec){first.im - second.im, second.re - first.re} : subtract_complex(first, second);
}

// The DFT of 2, 3 or 4 values, in the order of pc_get_part_turns().
PC_INLINE void apply_dft(complex_vec *values, int radix, bool inverse) {
    if (radix == 2) {
        apply_butterfly(&values[0], &values[1], false, inverse);
    } else if (radix == 3) {
        const vec sine = vsplat((inverse ? -1 : 1) * 0.86602540378443864676);
        const complex_vec sum = add_complex(values[1], values[2]);
        const complex_vec difference = subtract_complex(values[1], values[2]);
        const complex_vec center = {vfma(vsplat(-0.5), sum.re, values[0].re), vfma(vsplat(-0.5), sum.im, values[0].im)};
        values[0] = add_complex(values[0], sum);
        values[1] = (complex_vec){vfma(-sine, difference.im, center.re), vfma(sine, difference.re, center.im)};
        values[2] = (complex_vec){vfma(sine, difference.im, center.re), vfma(-sine, difference.re, center.im)};
    } else {
        PC_UNROLLED (stage, 2) {
            const bool pairs_halves = stage == inverse;
            apply_butterfly(&values[0], &values[pairs_halves ? 2 : 1], false, inverse);
            apply_butterfly(&values[pairs_halves ? 1 : 2], &values[3], !pairs_halves, inverse);
        }
    }
}

// The first `count` butterflies of a block of radix * span values. roots[j - 1] is the twiddle factor of its part j.
PC_INLINE void run_butterflies(real *re, real *im, int64_t span, int64_t count, const complex_vec *roots, int radix,
                               bool inverse) {
#pragma GCC unroll 1
    for (const real *end = re + count; re < end; re += PC_LANES, im += PC_LANES) {
        complex_vec values[4];
        PC_UNROLLED (j, radix) {
            values[j] = load_complex(re + j * span, im + j * span);
            if (j && !inverse)
                values[j] = multiply_complex(values[j], roots[j - 1], false);
        }
        apply_dft(values, radix, inverse);
        PC_UNROLLED (j, radix)
            store_complex(re + j * span, im + j * span,
                          j && inverse ? multiply_complex(values[j], roots[j - 1], true) : values[j]);
    }
}

void pc_run_fft_pass(const pc_fft_block *block, int64_t count, int radix, bool inverse) {
    complex_vec roots[3] = {0};
    for (int j = 1; j < radix; j++)
        roots[j - 1] = splat_complex(compute_root(block->turns * j / radix));
    PC_UNROLLED (i, 3) {
        if (radix == i + 2 && inverse)
            run_butterflies(block->re, block->im, block->length / (i + 2), count, roots, i + 2, true);
        else if (radix == i + 2)
            run_butterflies(block->re, block->im, block->length / (i + 2), count, roots, i + 2, false);
    }
}

// Passes of radix 4 split a chunk into single vectors, after one of radix 2 if necessary.
PC_INLINE int count_first_blocks(int64_t length) { return 1 + __builtin_ctzll(length / PC_LANES) % 2; }

void pc_compute_chunk_twiddles(pc_chunk_twiddles *twiddles, int64_t length, double turns) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, compute_block_factors);
    const int64_t vector_count = length / PC_LANES;
    twiddles->length = length;
    if (count_first_blocks(length) == 2)
        twiddles->square_root = compute_root(turns / 2);
    int64_t offset = 0;
    for (int64_t count = count_first_blocks(length); count < vector_count; count *= 4) {
        for (int power = 1; power <= 3; power++) {
            const complex_vec root = splat_complex(compute_root(turns * power / (4 * count)));
            real *re = twiddles->passes[power - 1][0] + offset;
            real *im = twiddles->passes[power - 1][1] + offset;
            for (int64_t i = 0; i < count; i += PC_LANES) {
                const complex_vec factor = load_complex(pass_factors[power - 1][0] + i, pass_factors[power - 1][1] + i);
                store_complex(re + i, im + i, multiply_complex(factor, root, false));
            }
        }
        offset += count;
    }
    // An odd block's factor is i times that of the block before it.
    for (int stage = 0; stage < PC_LANE_BITS; stage++)
        for (int block = 0; block < 1 << stage; block += 2)
            twiddles->lane_roots[(1 << stage) + block] =
                compute_root((turns / (vector_count << stage) + reverse_bits(block)) / 2);
}

// The passes of radix 4, and that of radix 2.
PC_INLINE void run_vector_passes(real *re, real *im, const pc_chunk_twiddles *twiddles, bool inverse) {
    const int64_t length = twiddles->length;
    const int first_count = count_first_blocks(length);
    const int pass_count = __builtin_ctzll(length / PC_LANES) / 2;
    const complex_vec square_root = splat_complex(first_count == 2 ? twiddles->square_root : (pc_complex){0});
    if (first_count == 2 && !inverse)
        run_butterflies(re, im, length / 2, length / 2, &square_root, 2, false);
    for (int i = 0; i < pass_count; i++) {
        const int64_t count = first_count << 2 * (inverse ? pass_count - 1 - i : i);
        const int64_t offset = (count - first_count) / 3;
        const int64_t span = length / 4 >> __builtin_ctzll(count);
        for (int64_t block = 0; block < count; block++) {
            complex_vec roots[3];
            PC_UNROLLED (j, 3)
                roots[j] = splat_complex(
                    (pc_complex){twiddles->passes[j][0][offset + block], twiddles->passes[j][1][offset + block]});
            run_butterflies(re + 4 * span * block, im + 4 * span * block, span, span, roots, 4, inverse);
        }
    }
    if (first_count == 2 && inverse)
        run_butterflies(re, im, length / 2, length / 2, &square_root, 2, true);
}

// The stages of radix 2 within PC_LANES vectors from `first` on. The vectors are transposed, so that each is a lane.
PC_INLINE void run_lane_stages(real *re, real *im, const pc_chunk_twiddles *twiddles, int64_t first, bool inverse) {
    vec parts[2][PC_LANES];
    PC_UNROLLED (part, 2) {
        const real *src = part ? im : re;
        if (inverse)
            PC_UNROLLED (i, PC_LANES)
                parts[part][i] = vload(src + i * PC_LANES);
        else
            vload_transposed(parts[part], src, PC_LANES);
    }
    PC_UNROLLED (step, PC_LANE_BITS) {
        const int stage = inverse ? PC_LANE_BITS - 1 - step : step;
        const int span = PC_LANES / 2 >> stage;
        const complex_vec factor = {vload(lane_factors[stage][0] + first), vload(lane_factors[stage][1] + first)};
        PC_UNROLLED (block, 1 << stage) {
            const complex_vec root =
                multiply_complex(factor, splat_complex(twiddles->lane_roots[(1 << stage) + block / 2 * 2]), false);
            PC_UNROLLED (j, span) {
                const int i = 2 * span * block + j;
                complex_vec a = {parts[0][i], parts[1][i]};
                complex_vec b = {parts[0][i + span], parts[1][i + span]};
                if (!inverse)
                    b = multiply_complex(b, root, false);
                apply_butterfly(&a, &b, block % 2, inverse);
                if (inverse)
                    b = multiply_complex(b, root, true);
                parts[0][i] = a.re;
                parts[1][i] = a.im;
                parts[0][i + span] = b.re;
                parts[1][i + span] = b.im;
            }
        }
    }
    PC_UNROLLED (part, 2) {
        if (inverse)
            vtranspose(parts[part]);
        PC_UNROLLED (i, PC_LANES)
            vstore((part ? im : re) + i * PC_LANES, parts[part][i]);
    }
}

PC_INLINE void run_chunk(real *re, real *im, const pc_chunk_twiddles *twiddles, bool inverse) {
    if (!inverse)
        run_vector_passes(re, im, twiddles, false);
    for (int64_t first = 0; first < twiddles->length / PC_LANES; first += PC_LANES)
        run_lane_stages(re + first * PC_LANES, im + first * PC_LANES, twiddles, first, inverse);
    if (inverse)
        run_vector_passes(re, im, twiddles, true);
}

void pc_transform_chunk(real *re, real *im, const pc_chunk_twiddles *twiddles, bool inverse) {
    if (inverse)
        run_chunk(re, im, twiddles, true);
    else
        run_chunk(re, im, twiddles, false);
}

void pc_correlate_spectra(pc_spectra dst, pc_spectra signals, pc_spectra kernels, int64_t term_count, int64_t length) {
    for (int64_t term = 0; term < term_count; term++) {
        const real *signal = signals.data + term * signals.stride;
        const real *kernel = kernels.data + term * kernels.stride;
        for (int64_t i = 0; i < length; i += PC_LANES) {
            real *sum = dst.data + i;
            complex_vec product =
                multiply_complex(load_complex(signal + i, signal + signals.imaginary_offset + i),
                                 load_complex(kernel + i, kernel + kernels.imaginary_offset + i), true);
            if (term)
                product = add_complex(product, load_complex(sum, sum + dst.imaginary_offset));
            store_complex(sum, sum + dst.imaginary_offset, product);
        }
    }
}
