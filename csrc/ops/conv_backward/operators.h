// The gradients of a convolution. Their problem is a pc_conv, and their config a pc_conv_request.
#pragma once

#include "runtime/operator.h"
#include "simd/target.h"

extern const pc_operator pc_grad_input_operator PC_PER_TARGET(pc_grad_input_operator);
extern const pc_operator pc_grad_weight_operator PC_PER_TARGET(pc_grad_weight_operator);
