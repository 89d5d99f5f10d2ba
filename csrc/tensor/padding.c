#include "tensor/padding.h"

pc_padding_run pc_get_padding_run(int64_t size, pyconv_padding_mode mode, int64_t index, int64_t step,
                                  int64_t max_count) {
    PC_ASSERT(size >= 1 && step >= 1 && max_count >= 1);
    pc_padding_run run = {.source = index, .step = step};
    int64_t distance = size - index; // to the end of the run
    const bool is_padding = index < 0 || index >= size;
    if (is_padding && (mode == PYCONV_ZEROS || mode == PYCONV_REPLICATE || size == 1)) {
        run = (pc_padding_run){.source = index < 0 ? 0 : size - 1, .is_zero = mode == PYCONV_ZEROS};
        distance = index < 0 ? -index : max_count * step;
    } else if (is_padding) {
        const int64_t period = mode == PYCONV_CIRCULAR ? size : mode == PYCONV_SYMMETRIC ? 2 * size : 2 * size - 2;
        const int64_t phase = pc_mod(index, period);
        const bool is_mirrored = phase >= size;
        run.source = is_mirrored ? period - phase - (mode == PYCONV_SYMMETRIC) : phase;
        run.step = is_mirrored ? -step : step;
        distance = (is_mirrored ? period : size) - phase;
        if (index < 0)
            distance = pc_min(distance, -index);
    }
    run.count = pc_min(max_count, step == 1 ? distance : pc_ceil_div(distance, step));
    return run;
}
