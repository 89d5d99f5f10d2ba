// The methods of the forward convolution. selection.c lists them.
#pragma once

#include "ops/common/conv_method.h"

// Each is defined in the file whose name is closest to its own.
PC_DECLARE_METHOD(pc_direct_nhwc_method);
PC_DECLARE_METHOD(pc_direct_nchw_method);
PC_DECLARE_METHOD(pc_im2col_nhwc_method);
PC_DECLARE_METHOD(pc_im2col_nchw_method);
PC_DECLARE_METHOD(pc_pointwise_nhwc_method);
PC_DECLARE_METHOD(pc_pointwise_nchw_method);
PC_DECLARE_METHOD(pc_pointwise_gemv_method);
PC_DECLARE_METHOD(pc_pointwise_planes_method);
PC_DECLARE_METHOD(pc_dense_method);
PC_DECLARE_METHOD(pc_dense_patches_method);
PC_DECLARE_METHOD(pc_dense_columns_method);
PC_DECLARE_METHOD(pc_dense_sparse_method);
PC_DECLARE_METHOD(pc_depthwise_nhwc_method);
PC_DECLARE_METHOD(pc_stencil_nchw_method);
PC_DECLARE_METHOD(pc_stencil_nhwc_method);
PC_DECLARE_METHOD(pc_depthwise_nchw_method);
PC_DECLARE_METHOD(pc_fft_method);
PC_DECLARE_METHOD(pc_dense_int16_method);
PC_DECLARE_METHOD(pc_direct_int16_method);
PC_DECLARE_METHOD(pc_pointwise_int16_method);
PC_DECLARE_METHOD(pc_pointwise_nchw_int16_method);

// The two GEMM drivers, which the direct, im2col and pointwise methods share. Their variant is a pc_axis_packing.
extern const pc_conv_steps pc_direct_nhwc_steps PC_PER_TARGET(pc_direct_nhwc_steps);
extern const pc_conv_steps pc_direct_nchw_steps PC_PER_TARGET(pc_direct_nchw_steps);

// Merges the trailing axes along which the kernel is pointwise and every tensor is contiguous.
void pc_flatten_pointwise_axes(pc_conv *conv) PC_PER_TARGET(pc_flatten_pointwise_axes);

// The check_operands step of the Winograd and FFT methods.
pyconv_status pc_check_operands(pc_conv_job *job, const pyconv_runtime *runtime, bool *has_run)
    PC_PER_TARGET(pc_check_operands);
