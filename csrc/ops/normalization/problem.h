// Layer norm, batch norm, the statistics of group norm, and softmax.
#pragma once

#include "tensor/activation.h"
#include "tensor/array.h"

// out = activation((x - mean) / sqrt(variance + epsilon) * scale + bias), with the moments of the last axis. `scale`
// and `bias` broadcast to `x`. `out` has the shape of `x`, and is the same view as an input or shares no element with
// it.
typedef struct {
    pc_array x, scale, bias, out;
    double epsilon;
    pc_activation activation;
} pc_layer_norm;

// For `x` of shape (N, C, pixels), computes `out` of shape (3, N, C), so that the group norm of `x` with `scale` and
// `bias` of shape (C) is (x - out[0]) * out[1] + out[2]. Instance norm has C groups.
typedef struct {
    pc_array x, scale, bias, out;
    double epsilon;
    int64_t group_count;
} pc_group_statistics;

// `x` and `out` are contiguous, of shape (images, channels, pixels), and share no element. A channels-last batch is
// one of images of a single pixel. The other arrays are contiguous, with a value for each channel.
typedef struct {
    pyconv_type type;
    int64_t image_count, channel_count, pixel_count;
    const void *x;
    const void *scale, *bias; // each may be null
    void *out;
    // Evaluation reads these. Training updates those that are not null, with the unbiased variance.
    void *running_mean, *running_variance;
    void *mean, *inverse_deviation; // of the batch; only training writes them
    bool is_training;
    double momentum, epsilon;
} pc_batch_norm;

// `norm` is the forward call, except that its statistics are only read, and that `out` takes the gradient of `x`.
// Each of the three gradients may be null.
typedef struct {
    pc_batch_norm norm;
    const void *grad_y;
    void *grad_scale, *grad_bias;
} pc_batch_norm_gradient;

// Along the last axis. `out` is the same view as `x`, or shares no element with it.
typedef struct {
    pc_array x, out;
    bool is_log;
} pc_softmax;
