// The convolution that only the Python binding calls.
#pragma once

#include "tensor/prologue.h"

// pyconv_conv_run_extended() with a prologue, which may be null. If the plan's method does not apply prologues, a
// direct method runs instead.
pyconv_status pc_run_conv_with_prologue(const pyconv_conv *plan, const pc_prologue *prologue, const pyconv_tensor *x,
                                        const pyconv_tensor *weight, pyconv_cache *cache,
                                        const pyconv_extended_epilogue *epilogue, const pyconv_tensor *y,
                                        const pyconv_runtime *runtime);

// Whether the plan's method applies prologues.
bool pc_applies_prologue(const pyconv_conv *plan);
