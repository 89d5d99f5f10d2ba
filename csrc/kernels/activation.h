// The activations. NaN stays NaN. Infinities give the limits, except that -inf gives NaN where the function is x times
// a gate that reaches 0 (SiLU, hard swish, mish and GELU by tanh), as in PyTorch.
#pragma once

#include "kernels/vector_math.h"
#include "kernels/view.h"
#include "tensor/activation.h"

// dst[i] = activation(src[i]) for i < count. `dst` may be `src`. With `slopes`, value i has slopes[i].
void pc_activate(real *dst, const real *src, int64_t count, const pc_activation *activation) PC_PER_TARGET(pc_activate);

// view = activation(view) + residual, where `residual` is null or has the view's strides. Channel i has slopes[i].
void pc_activate_view(const pc_view *view, const int64_t *shape, const pc_activation *activation, const real *residual)
    PC_PER_TARGET(pc_activate_view);

PC_INLINE vec vleaky_relu(vec x, vec slopes) { return vselect(x < 0, x * slopes, x); }

// x[i] / (1 + e^-logits[i])
PC_INLINE void apply_logistic_gate(vec *x, vec *logits, int count) {
    vlogistic_denominator(logits, count);
    PC_UNROLLED (i, count)
        x[i] /= logits[i];
}

// The symmetric form max(x, 0) - |x| * tail(|x|) is exact far from 0.
PC_INLINE void apply_gelu(vec *x, int count) {
    vec magnitudes[PC_MATH_GROUP], tails[PC_MATH_GROUP];
    PC_UNROLLED (i, count) {
        magnitudes[i] = vmin(vsplat(tail_limit), vabs(x[i]));
        tails[i] = magnitudes[i];
    }
    vnormal_tail(tails, count);
    PC_UNROLLED (i, count)
        x[i] = vfma(-magnitudes[i], tails[i], vmax(vsplat(0), x[i]));
}

// Applies an activation in place to a group of vectors; see vector_math.h. `kind` should be a compile-time constant.
PC_INLINE void vactivate(vec *x, int count, pyconv_activation kind, real alpha, real beta) {
    const real gelu_scale = 1.59576912160573071176; // 2 * sqrt(2 / pi)
    vec y[PC_MATH_GROUP];
    PC_UNROLLED (i, count)
        y[i] = x[i];
    switch (kind) {
    case PYCONV_IDENTITY:
        break;
    case PYCONV_RELU:
        PC_UNROLLED (i, count)
            x[i] = vmax(vsplat(0), x[i]);
        break;
    case PYCONV_RELU6:
        PC_UNROLLED (i, count)
            x[i] = vclamp(x[i], 0, 6);
        break;
    case PYCONV_CLIP:
        PC_UNROLLED (i, count)
            x[i] = vclamp(x[i], alpha, beta);
        break;
    case PYCONV_LEAKY_RELU:
        PC_UNROLLED (i, count)
            x[i] = vleaky_relu(x[i], vsplat(alpha));
        break;
    case PYCONV_HARDSIGMOID:
        PC_UNROLLED (i, count)
            x[i] = vclamp(vfma(x[i], vsplat(alpha), vsplat(beta)), 0, 1);
        break;
    case PYCONV_HARDSWISH:
        PC_UNROLLED (i, count)
            x[i] *= vclamp(x[i] + 3, 0, 6) * (real)(1.0 / 6);
        break;
    case PYCONV_SIGMOID:
        PC_UNROLLED (i, count)
            x[i] = vsplat(1);
        apply_logistic_gate(x, y, count);
        break;
    case PYCONV_SILU:
        apply_logistic_gate(x, y, count);
        break;
    case PYCONV_GELU_TANH:
        PC_UNROLLED (i, count)
            y[i] *= vfma(x[i] * x[i], vsplat(gelu_scale * 0.044715), vsplat(gelu_scale));
        apply_logistic_gate(x, y, count);
        break;
    case PYCONV_GELU:
        apply_gelu(x, count);
        break;
    case PYCONV_TANH:
        vtanh(x, count);
        break;
    case PYCONV_MISH: // tanh(log(1 + e)) = n / (n + 2), where n = e * (e + 2)
        PC_UNROLLED (i, count)
            y[i] = vmin(vsplat(20), x[i]);
        vexp(y, count);
        PC_UNROLLED (i, count) {
            y[i] *= y[i] + 2;
            x[i] *= y[i] / (y[i] + 2);
        }
        break;
    case PYCONV_ELU:
        vexpm1(y, count);
        PC_UNROLLED (i, count)
            x[i] = vselect(x[i] < 0, y[i] * alpha, x[i]);
        break;
    }
}
