// Correlation of real planes by FFT, modulo z^length + 1: what wraps around changes its sign.
//
// That modulus is (z^(length/2) - i) (z^(length/2) + i), and the remainder by the first factor determines a real plane.
// So a plane's two halves are, as they are, the real and the imaginary part of a transform of half its length.
#pragma once

#include "kernels/fft_transform.h"
#include "kernels/view.h"
#include "runtime/parallel_for.h"

// The smallest length of a plane that is at least `count`: 2^k or 3 * 2^k.
PC_INLINE int64_t pc_round_to_fft_length(int64_t count) {
    int64_t length = 2 * PC_MIN_FFT_LENGTH;
    while (length < count)
        length *= 2;
    return length >= 8 * PC_MIN_FFT_LENGTH && length / 4 * 3 >= count ? length / 4 * 3 : length;
}

// From the first pixel of a block of that shape to just past its last.
PC_INLINE int64_t pc_get_plane_span(const int64_t *shape, const ptrdiff_t *strides) {
    return (shape[PC_D] - 1) * strides[PC_D] + (shape[PC_H] - 1) * strides[PC_H] + shape[PC_W];
}

// Fills a plane with one kernel at those strides, and zeros. Returns the kernel's span.
int64_t pc_embed_kernel(real *plane, int64_t length, const ptrdiff_t *strides, const pyconv_tensor *kernel)
    PC_PER_TARGET(pc_embed_kernel);

// Replaces that plane by its spectrum, with the factor that normalizes the inverse transform.
pyconv_status pc_transform_kernel(real *plane, int64_t length, int64_t span, pc_worker *worker)
    PC_PER_TARGET(pc_transform_kernel);

typedef struct {
    real *data;
    int64_t length;
    ptrdiff_t stride; // from one plane to the next
    int64_t input_count, output_count;
    const real *kernels; // spectra of `length` values, by output and input
    real *products;      // scratch of pc_count_product_values()
} pc_fft_planes;

// With one output, its product overwrites the first input's spectrum.
PC_INLINE int64_t pc_count_product_values(int64_t output_count) {
    return pc_saturating_mul(output_count - 1, 2 * PC_FFT_CHUNK_LENGTH);
}

// Replaces the input planes by the output planes, or by their spectra if there are no outputs.
pyconv_status pc_transform_planes(const pc_fft_planes *planes, pc_worker *worker) PC_PER_TARGET(pc_transform_planes);
