#include "ops/conv/fft_integers.h"

#include "kernels/elementwise.h"
#include "runtime/scratch.h"
#include "runtime/trace.h"
#include "simd/vector.h"

// This many limbs of the weights share each transform of the samples. More would only take more scratch.
enum { MAX_SHARING_LIMBS = 3 };

// How many bits a sample and a weight may have together, so that a transform's error is provably below 1/2. It is at
// most 32 * log2(length) * epsilon times the L2 norms of the two operands, and each input plane adds one epsilon.
static int count_product_bits(const pc_fft_tile *tile) {
    const double input_count = pc_count_group_inputs(tile->conv);
    const double norms = input_count * sqrt((double)tile->length * pc_count_taps(tile->conv->windows));
    return 51 - ilogb((32 * log2(tile->length) + input_count) * norms);
}

// The bits of each weight's limb that take the minimum number of transforms.
static int choose_weight_limb_bits(int sample_bits, int weight_bits, int product_bits) {
    int best_bits = 0;
    int64_t min_count = INT64_MAX;
    for (int bits = 1; bits <= pc_min(weight_bits, product_bits - 1); bits++) {
        const int64_t limb_count = pc_ceil_div(weight_bits, bits);
        const int64_t transforms_per_sample_limb = pc_ceil_div(limb_count, MAX_SHARING_LIMBS) + limb_count;
        const int64_t count = pc_ceil_div(sample_bits, product_bits - bits) * transforms_per_sample_limb +
                              (limb_count > 1 ? limb_count : 0);
        if (count < min_count) {
            min_count = count;
            best_bits = bits;
        }
    }
    return best_bits;
}

PC_INLINE vec truncate_magnitude(vec magnitude) {
    const vec adjacent = magnitude + (real)0x1p52 - (real)0x1p52;
    return vselect(magnitude < (real)0x1p52, adjacent - vselect(adjacent > magnitude, vsplat(1), vsplat(0)), magnitude);
}

// Limbs have their value's sign, so no partial sum exceeds the sum of the terms' magnitudes. It stores whole vectors.
static void extract_limbs(real *dst, const real *src, int64_t count, int shift, int bits) {
    const real scale = ldexp(1, -shift);
    const real radix = ldexp(1, bits);
    for (int64_t i = 0; i < count; i += PC_LANES) {
        const vec values = vload(src + i);
        const vec magnitude = vabs(values);
        const vec limb =
            truncate_magnitude(magnitude * scale) - truncate_magnitude(magnitude * (scale / radix)) * radix;
        vstore(dst + i, vselect(values < 0, -limb, limb));
    }
}

static pyconv_status transform_weight_limbs(const pc_fft_tile *tile, real *spectra, int shift, int bits,
                                            pc_worker *worker) {
    const int64_t input_count = pc_count_group_inputs(tile->conv);
    for (int64_t i = 0; i < input_count * pc_count_group_outputs(tile->conv); i++) {
        real *plane = spectra + i * tile->length;
        const pyconv_tensor kernel = pc_slice_fft_kernel(tile->conv->weight, i / input_count, i % input_count);
        const int64_t span = pc_embed_kernel(plane, tile->length, tile->planes.strides, &kernel);
        extract_limbs(plane, plane, span, shift, bits);
        PC_TRY(pc_transform_kernel(plane, tile->length, span, worker));
    }
    return PYCONV_OK;
}

static pyconv_status transform_and_round(const pc_fft_tile *tile, const pc_fft_planes *planes, pc_worker *worker) {
    PC_TRY(pc_transform_planes(planes, worker));
    for (int64_t output = 0; output < planes->output_count; output++)
        pc_round(planes->data + output * planes->stride, tile->output_span);
    return PYCONV_OK;
}

pyconv_status pc_correlate_integers(const pc_fft_tile *tile, pc_fft_planes planes, real maximum, int weight_bits,
                                    pc_worker *worker) {
    PC_ASSERT(PC_BITS == 64 && maximum >= 1 && weight_bits >= 1);
    const int sample_bits = ilogb(maximum) + 1;
    const int product_bits = pc_max(2, count_product_bits(tile));
    if (sample_bits + weight_bits <= product_bits)
        return transform_and_round(tile, &planes, worker);

    pc_trace("fft.limbs");
    const int weight_limb_bits = choose_weight_limb_bits(sample_bits, weight_bits, product_bits);
    const int sample_limb_bits = product_bits - weight_limb_bits;
    const int64_t weight_limb_count = pc_ceil_div(weight_bits, weight_limb_bits);
    const int64_t sharing_count = pc_min(weight_limb_count, MAX_SHARING_LIMBS);
    const int64_t limb_spectrum_values =
        weight_limb_count > 1 ? planes.input_count * planes.output_count * planes.length : 0;
    const int64_t plane_count = pc_max(planes.input_count, sharing_count * planes.output_count);
    const int64_t plane_values = (plane_count + planes.output_count) * planes.stride;
    PC_SCOPED void *memory = pc_acquire_scratch(
        (plane_values + sharing_count * limb_spectrum_values + pc_count_product_values(plane_count)) * sizeof(real));
    if (!memory)
        return PYCONV_NO_MEMORY;
    real *sums = (real *)memory + plane_count * planes.stride;
    real *spectra = (real *)memory + plane_values;
    memset(sums, 0, planes.output_count * planes.stride * sizeof(real));

    // Its outputs are those of each weight limb in turn.
    pc_fft_planes limbs = planes;
    limbs.data = memory;
    limbs.kernels = weight_limb_count > 1 ? spectra : planes.kernels;
    limbs.products = spectra + sharing_count * limb_spectrum_values;
    for (int64_t first_limb = 0; first_limb < weight_limb_count; first_limb += sharing_count) {
        const int64_t limb_count = pc_min(sharing_count, weight_limb_count - first_limb);
        limbs.output_count = limb_count * planes.output_count;
        for (int64_t limb = 0; weight_limb_count > 1 && limb < limb_count; limb++)
            PC_TRY(transform_weight_limbs(tile, spectra + limb * limb_spectrum_values,
                                          (first_limb + limb) * weight_limb_bits, weight_limb_bits, worker));
        for (int shift = 0; shift < sample_bits; shift += sample_limb_bits) {
            PC_TRY(pc_poll_status(worker));
            for (int64_t input = 0; input < planes.input_count; input++)
                extract_limbs(limbs.data + input * planes.stride, planes.data + input * planes.stride, planes.length,
                              shift, sample_limb_bits);
            PC_TRY(transform_and_round(tile, &limbs, worker));
            for (int64_t i = 0; i < limbs.output_count; i++)
                pc_add_scaled(sums + i % planes.output_count * planes.stride, limbs.data + i * planes.stride,
                              ldexp(1, shift + (first_limb + i / planes.output_count) * weight_limb_bits),
                              tile->output_span);
        }
    }
    for (int64_t output = 0; output < planes.output_count; output++)
        memcpy(planes.data + output * planes.stride, sums + output * planes.stride, tile->output_span * sizeof(real));
    return PYCONV_OK;
}
