#pragma once

#include "ops/common/conv_method.h"

PC_DECLARE_METHOD(pc_winograd_method);
PC_DECLARE_METHOD(pc_winograd_int16_method);
PC_DECLARE_METHOD(pc_weight_winograd_method);
