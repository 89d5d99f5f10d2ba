// Selects the forward method by estimated cost.
#pragma once

#include "ops/common/conv_method.h"
#include "runtime/operator.h"

// PYCONV_UNSUPPORTED if no method fits the request.
pyconv_status pc_select_conv(const pc_conv *conv, const pc_conv_request *request, pc_conv_config *config)
    PC_PER_TARGET(pc_select_conv);

// For one thread.
size_t pc_get_conv_scratch_bytes(const pc_conv *conv, const pc_conv_config *config)
    PC_PER_TARGET(pc_get_conv_scratch_bytes);

// Its problem is a pc_conv, its config comes from pc_select_conv(), and its plan is a pc_conv_plan.
extern const pc_operator pc_conv_operator PC_PER_TARGET(pc_conv_operator);
