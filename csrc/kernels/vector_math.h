// Elementary functions on vectors. Errors are a few ulp unless stated otherwise, and NaN stays NaN.
//
// Each is one long dependency chain, and a core's scheduler holds too few instructions to overlap several. So each
// works in place on a group of `count` vectors, one step of all at a time. `count` is a compile-time constant of at
// most PC_MATH_GROUP, and does not affect the bits.
//
// The coefficients are minimax fits, listed from degree 0 up.
#pragma once

#include "simd/vector.h"

enum { PC_MATH_GROUP = 4 };

#if PC_BITS == 32
enum { MANTISSA_BITS = 23, EXPONENT_BIAS = 127 };
// (e^r - 1) / r for |r| <= ln(2) / 2: for the relative error of e^r (9e-8), and for its own (1e-8).
static const real exp_coefficients[] = {0.9999997, 0.49999145, 0.1666764, 0.0418984, 0.008290213};
static const real expm1_coefficients[] = {1, 0.49999997, 0.16666543, 0.0416672, 0.008366581, 0.001388249};
// erf(x) / x in x^2 for |x| <= 1, with a relative error of 4e-8.
static const real erf_coefficients[] = {1.1283791, -0.37612325, 0.1128018, -0.026711306, 0.004917545, -0.0005631396};
// log(1 - erf(x)) in x - 1 for 1 <= x <= 4, with an absolute error of 3e-9 in erf(x).
static const real log_erfc_coefficients[] = {-1.8496056,  -2.6389663,    -0.843123,    -0.041497428,
                                             0.009928337, -0.0019124076, 0.0002503857, -1.5888987e-05};
// The normal distribution's tail is ((limit - x) * numerator / denominator)^2, with an absolute error of 2e-7, and a
// relative error of 4e-4 up to x = 4.
static const real tail_limit = 5.3125;
static const real tail_numerator[] = {0.13310248, -0.04909359, 0.004845966};
static const real tail_denominator[] = {1, -0.15813072, 0.12233174, -0.005465077, 0.002617009, 0.0006651035};
#else
enum { MANTISSA_BITS = 52, EXPONENT_BIAS = 1023 };
// The same, with relative errors of 2e-17 and 7e-18.
static const real expm1_coefficients[] = {1.0,
                                          0.5000000000000006,
                                          0.16666666666666588,
                                          0.041666666666575994,
                                          0.008333333333389396,
                                          0.001388888893182311,
                                          0.0001984126971960846,
                                          2.4801504951427228e-05,
                                          2.755740670361393e-06,
                                          2.7626170700625244e-07,
                                          2.5054151013445985e-08};
#define exp_coefficients expm1_coefficients
static const real erf_coefficients[] = {1.1283791670955126,     -0.3761263890318352,     0.11283791670944185,
                                        -0.026866170643111403,  0.005223977606117977,    -0.0008548325929292381,
                                        0.0001205529357628442,  -1.4924712290949255e-05, 1.6447131443429085e-06,
                                        -1.620631283883789e-07, 1.3710976652254426e-08,  -7.779461888981882e-10};
// The tail is e^(-x^2 / 2) * numerator / denominator, with a relative error of 1e-16 * (1 + x^2).
static const real tail_limit = 38;
static const real tail_numerator[] = {0.5,
                                      0.6969429649268677,
                                      0.48081115104972866,
                                      0.2082817229340707,
                                      0.061256519132027,
                                      0.012472166046776104,
                                      0.0017183094150461048,
                                      0.00014730005250043808,
                                      6.091475670694683e-06};
static const real tail_denominator[] = {1.0,
                                        2.1917704906566144,
                                        2.2104021374171228,
                                        1.3502854594262221,
                                        0.5526105020244158,
                                        0.15782389591544327,
                                        0.031632312442597184,
                                        0.0043224319822233945,
                                        0.00036922647714700057,
                                        1.526906514586611e-05};
#endif

PC_INLINE vec vclamp(vec x, real low, real high) { return vmin(vsplat(high), vmax(vsplat(low), x)); }

PC_INLINE void evaluate_polynomial(vec *results, const vec *x, int count, const real *coefficients, int term_count) {
    PC_UNROLLED (i, count)
        results[i] = vsplat(coefficients[term_count - 1]);
    PC_UNROLLED (term, term_count - 1)
        PC_UNROLLED (i, count)
            results[i] = vfma(results[i], x[i], vsplat(coefficients[term_count - 2 - term]));
}

// Replaces x by r, where e^(sign * x) = 2^shift * scale * e^r and |r| <= ln(2) / 2. A scale is a power of two, or else
// 0 or infinite where that would be out of the normal range.
PC_INLINE void reduce_exp(vec *x, vec *scales, int count, int sign, int shift) {
    const real ln2 = 0.693147180559945309;
    const real low = (shift - EXPONENT_BIAS) * ln2;
    const real high = (shift + EXPONENT_BIAS + 1) * ln2;
    // Adding this rounds to an integer, and leaves the scale's biased exponent in the lowest bits.
    const real rounding_bias = ((int64_t)3 << (MANTISSA_BITS - 1)) + EXPONENT_BIAS - shift;
    // float32's ln(2) is only 2e-9 off, so one fused step suffices. Otherwise the first step's product must be exact.
    const bool has_one_step = PC_BITS == 32 && !PC_TARGET_IS(portable);
    const real ln2_high = has_one_step ? ln2 : PC_BITS == 32 ? 0x1.62ep-1 : 0x1.62e42feep-1;
    const real ln2_low = PC_BITS == 32 ? 3.194618494530942e-5 : 1.9082149292705877e-10;
    vec exponents[PC_MATH_GROUP];
    PC_UNROLLED (i, count)
        x[i] = sign > 0 ? vclamp(x[i], low, high) : vclamp(x[i], -high, -low);
    PC_UNROLLED (i, count)
        scales[i] = vfma(x[i], vsplat(sign / ln2), vsplat(rounding_bias));
    PC_UNROLLED (i, count) {
        exponents[i] = scales[i] - rounding_bias;
        scales[i] = (vec)((ivec)scales[i] << MANTISSA_BITS);
    }
    PC_UNROLLED (i, count)
        x[i] = vfma(exponents[i], vsplat(-ln2_high), sign > 0 ? x[i] : -x[i]);
    if (!has_one_step)
        PC_UNROLLED (i, count)
            x[i] = vfma(exponents[i], vsplat(-ln2_low), x[i]);
}

// The same, but it replaces x by e^r.
PC_INLINE void split_exp(vec *x, vec *scales, int count, int sign, int shift) {
    vec quotients[PC_MATH_GROUP];
    reduce_exp(x, scales, count, sign, shift);
    evaluate_polynomial(quotients, x, count, exp_coefficients, PC_LENGTH(exp_coefficients));
    PC_UNROLLED (i, count)
        x[i] = vfma(quotients[i], x[i], vsplat(1));
}

// e^x. A result below about 1.4 times the smallest normal number is 0.
PC_INLINE void vexp(vec *x, int count) {
    vec scales[PC_MATH_GROUP];
    split_exp(x, scales, count, 1, 1); // the largest finite results have a power of two that is not
    PC_UNROLLED (i, count)
        x[i] = (x[i] + x[i]) * scales[i];
}

// e^x - 1, for an x at which that is far from overflowing.
PC_INLINE void vexpm1(vec *x, int count) {
    vec scales[PC_MATH_GROUP], quotients[PC_MATH_GROUP];
    reduce_exp(x, scales, count, 1, 0);
    evaluate_polynomial(quotients, x, count, expm1_coefficients, PC_LENGTH(expm1_coefficients));
    PC_UNROLLED (i, count)
        x[i] = vfma(quotients[i] * x[i], scales[i], scales[i] - 1);
}

// 1 + e^-x, the denominator of the logistic function.
PC_INLINE void vlogistic_denominator(vec *x, int count) {
    vec scales[PC_MATH_GROUP];
    split_exp(x, scales, count, -1, 0);
    PC_UNROLLED (i, count)
        x[i] = vfma(x[i], scales[i], vsplat(1));
}

PC_INLINE void vtanh(vec *x, int count) {
    PC_UNROLLED (i, count)
        x[i] = vmin(vsplat(40), x[i] + x[i]);
    vexpm1(x, count);
    PC_UNROLLED (i, count)
        x[i] /= x[i] + 2;
}

// The probability that a standard normal variable exceeds x, for 0 <= x <= tail_limit. It is 0 at that limit. In
// float32 only its absolute error is small.
PC_INLINE void vnormal_tail(vec *x, int count) {
    vec numerators[PC_MATH_GROUP], denominators[PC_MATH_GROUP];
    evaluate_polynomial(denominators, x, count, tail_denominator, PC_LENGTH(tail_denominator));
    evaluate_polynomial(numerators, x, count, tail_numerator, PC_LENGTH(tail_numerator));
    if (PC_BITS == 32) {
        PC_UNROLLED (i, count)
            x[i] = (tail_limit - x[i]) * numerators[i] / denominators[i];
        PC_UNROLLED (i, count)
            x[i] *= x[i];
        return;
    }
    PC_UNROLLED (i, count)
        x[i] *= x[i] * (real)-0.5;
    vexp(x, count);
    PC_UNROLLED (i, count)
        x[i] *= numerators[i] / denominators[i];
}

// 1 - erf(x), for x >= 1. Its error is far below the spacing of the numbers near 1, since callers compute 1 + erf(-x).
PC_INLINE void verfc(vec *x, int count) {
#if PC_BITS == 32
    vec offsets[PC_MATH_GROUP];
    PC_UNROLLED (i, count)
        offsets[i] = vmin(vsplat(4), x[i]) - 1;
    evaluate_polynomial(x, offsets, count, log_erfc_coefficients, PC_LENGTH(log_erfc_coefficients));
    vexp(x, count);
#else
    PC_UNROLLED (i, count)
        x[i] = vmin(vsplat(tail_limit), x[i] * 1.41421356237309504880);
    vnormal_tail(x, count);
    PC_UNROLLED (i, count)
        x[i] += x[i];
#endif
}

PC_INLINE void verf(vec *x, int count) {
    vec squares[PC_MATH_GROUP], quotients[PC_MATH_GROUP], tails[PC_MATH_GROUP];
    PC_UNROLLED (i, count) {
        squares[i] = x[i] * x[i];
        tails[i] = vabs(x[i]);
    }
    verfc(tails, count);
    evaluate_polynomial(quotients, squares, count, erf_coefficients, PC_LENGTH(erf_coefficients));
    PC_UNROLLED (i, count) {
        const vec magnitude = 1 - tails[i];
        x[i] = vselect(squares[i] < 1, x[i] * quotients[i], vselect(x[i] < 0, -magnitude, magnitude));
    }
}
