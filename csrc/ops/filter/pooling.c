#include "ops/filter/pooling.h"

enum {
    MIN_OVERLAP = 8,       // kernel / stride along some axis
    MIN_OUTPUTS = 40,      // along that axis
    MIN_ROW_VALUES = 96,   // the pooling kernels treat many short rows as one
    LONG_OVERLAP = 64,     // which outweighs that
    MAX_PADDING_RATIO = 4, // the pooling kernels skip the padding, and a filter reads it
};

bool pc_pools_as_filter(const pc_pool *pool, pc_filter *filter) {
    const pyconv_pool_options *options = pool->options;
    const bool is_maximum = options->reduction == PYCONV_MAX;
    if (pool->indices || options->adaptive || options->reduction == PYCONV_NORM)
        return false;
    int64_t overlap = 0;
    for (int i = 0; i < 3; i++) {
        const pyconv_window *window = &options->windows[i];
        const int64_t output_count = pool->y.shape[PC_D + i];
        if ((window->dilation > 1 && !is_maximum) || window->kernel > MAX_PADDING_RATIO * pool->x.shape[PC_D + i] ||
            pc_get_window_span(window, output_count) > MAX_PADDING_RATIO * pool->x.shape[PC_D + i])
            return false;
        if (output_count >= MIN_OUTPUTS)
            overlap = pc_max(overlap, window->kernel / window->stride);
    }
    const int64_t row_length = pool->x.shape[PC_W] * (pc_is_channels_last(&pool->x) ? pool->x.shape[PC_C] : 1);
    const bool is_faster = overlap >= MIN_OVERLAP || (is_maximum && pc_is_saturating(pool->x.type));
    if (overlap < LONG_OVERLAP && (!is_faster || row_length < MIN_ROW_VALUES))
        return false;

    *filter = (pc_filter){
        .formula = {.kind = is_maximum ? PC_FILTER_MAXIMUM : PC_FILTER_SUM, .divisor = 1},
        .padding_mode = PYCONV_ZEROS,
        .ignores_padding = true,
        .x = pool->x,
        .y = pool->y,
    };
    pc_set_filter_windows(filter, options->windows);
    for (int axis = PC_D; axis < PC_RANK && options->reduction == PYCONV_AVERAGE; axis++) {
        pc_pool_axis *geometry = &filter->axes[axis].geometry;
        geometry->count_padding = options->count_padding;
        filter->formula.divisor *= geometry->window.kernel;
        filter->has_varying_divisors |= pc_get_pool_divisor(geometry, 0) != geometry->window.kernel ||
                                        pc_get_pool_divisor(geometry, geometry->outputs - 1) != geometry->window.kernel;
    }
    return true;
}

// At stride 1, each input is covered by a window of outputs.
bool pc_has_filter_gradient(const pc_pool *pool, pc_filter *filter) {
    if (!pc_pools_as_filter(pool, filter) || filter->has_varying_divisors)
        return false;
    pyconv_window windows[3];
    for (int i = 0; i < 3; i++) {
        windows[i] = pool->options->windows[i];
        if (windows[i].stride > 1)
            return false;
        windows[i].before = windows[i].kernel - 1 - windows[i].before;
    }
    filter->x = pool->y;
    filter->y = pool->x;
    pc_set_filter_windows(filter, windows);
    return true;
}
