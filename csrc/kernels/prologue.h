// The kernel of a convolution's prologue; see pc_prologue.
#pragma once

#include "kernels/view.h"
#include "tensor/activation.h"

// One value for each channel. `center` and `shift` may be null.
typedef struct {
    const real *center, *scale, *shift;
} pc_channel_coefficients;

// dst = activation((src - center) * scale + shift) for one image with contiguous channels. `dst` may be `src`.
void pc_apply_prologue(const pc_view *dst, const pc_view *src, const int64_t *shape,
                       pc_channel_coefficients coefficients, const pc_activation *activation)
    PC_PER_TARGET(pc_apply_prologue);
