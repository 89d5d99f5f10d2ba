// In-place FFTs of one complex signal, as the factorization of a polynomial's modulus.
//
// A block of n values is a polynomial modulo z^n - exp(2 pi i turns). A pass of radix r replaces it by its remainders
// modulo the r factors z^(n/r) - exp(2 pi i (turns + k) / r), so all its butterflies have the same twiddle factors.
// Blocks of one value are the spectrum, in an order that only the inverse needs to know. Neither is normalized.
#pragma once

#include "simd/tuning.h"

enum {
    PC_MIN_FFT_LENGTH = PC_LANES * PC_LANES,
    PC_FFT_CHUNK_VECTORS = (8 << 10) / PC_VECTOR_BYTES, // of real parts; a chunk takes half of the L1 cache
    PC_FFT_CHUNK_LENGTH = PC_FFT_CHUNK_VECTORS * PC_LANES,
};

typedef struct {
    real *re, *im;
    int64_t length;
    double turns;
} pc_fft_block;

// The first `count` of the length / radix butterflies of one pass, of radix 2, 3 or 4.
void pc_run_fft_pass(const pc_fft_block *block, int64_t count, int radix, bool inverse) PC_PER_TARGET(pc_run_fft_pass);

// The `turns` of the part `index` after that pass. Radix 4 is twice radix 2, so its middle parts are exchanged.
PC_INLINE double pc_get_part_turns(double turns, int radix, int index) {
    return (turns + (radix == 4 ? index / 2 + index % 2 * 2 : index)) / radix;
}

typedef struct {
    real re, im;
} pc_complex;

// What depends on the `turns` of a chunk: a block whose length is a power of two, from PC_MIN_FFT_LENGTH to
// PC_FFT_CHUNK_LENGTH.
typedef struct {
    int64_t length;
    pc_complex square_root;                                     // for a first pass of radix 2
    pc_complex lane_roots[PC_LANES];                            // for the stages within a vector
    real passes[3][2][PC_FFT_CHUNK_VECTORS / 3 + 8 * PC_LANES]; // by power, real or imaginary part, and block
} pc_chunk_twiddles;

void pc_compute_chunk_twiddles(pc_chunk_twiddles *twiddles, int64_t length, double turns)
    PC_PER_TARGET(pc_compute_chunk_twiddles);

// All the passes of a chunk.
void pc_transform_chunk(real *re, real *im, const pc_chunk_twiddles *twiddles, bool inverse)
    PC_PER_TARGET(pc_transform_chunk);

// Spectra whose imaginary parts follow their real parts at `imaginary_offset`.
typedef struct {
    real *data;
    ptrdiff_t imaginary_offset, stride;
} pc_spectra;

// dst = the sum of signals[t] * conj(kernels[t]) for t < term_count, over `length` values. It may be signals[0].
void pc_correlate_spectra(pc_spectra dst, pc_spectra signals, pc_spectra kernels, int64_t term_count, int64_t length)
    PC_PER_TARGET(pc_correlate_spectra);
