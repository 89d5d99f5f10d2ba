// The public filter functions.
#include "api/filter.h"

#include <stdlib.h>

#include "api/dispatch.h"
#include "api/validation.h"
#include "ops/filter/filter.h"

// A filter's stages depend on its taps, which each run receives, so this keeps only the options.
struct pyconv_filter_plan {
    const pc_isa *isa;
    pyconv_filter_options options;
};

static pyconv_status validate_windows(const pyconv_window *windows, pyconv_padding_mode padding_mode) {
    PC_REQUIRE(pc_is_valid_padding_mode(padding_mode));
    for (int i = 0; i < 3; i++)
        PC_REQUIRE(pc_is_valid_window(&windows[i]) && windows[i].dilation == 1);
    return PYCONV_OK;
}

static pyconv_status run_filter(const pc_isa *isa, const pyconv_window *windows, pyconv_padding_mode padding_mode,
                                const pc_filter_formula *formula, const pyconv_tensor *x, const pyconv_tensor *y,
                                const pyconv_runtime *runtime) {
    PC_TRY(validate_windows(windows, padding_mode));
    PC_REQUIRE(pc_is_valid_input(x, NULL, 0) && pc_is_valid_input(y, x->shape, 2) && !y->swapped);
    pc_filter filter = {.formula = *formula, .padding_mode = padding_mode};
    PC_REQUIRE(y->type == PYCONV_FLOAT32 || y->type == PYCONV_FLOAT64 || pc_is_saturating(y->type) ||
               (pc_is_extremum(&filter) && y->type == x->type));
    for (int i = 0; i < 3; i++)
        PC_REQUIRE(y->shape[PC_D + i] == pc_count_windows(&windows[i], x->shape[PC_D + i]));
    if (!x->shape[PC_N])
        return PYCONV_OK;
    filter.x = pc_normalize_strides(x);
    filter.y = pc_normalize_strides(y);
    pc_set_filter_windows(&filter, windows);
    return pc_run_filter(&filter, isa->filter_kernels, runtime);
}

pyconv_status pc_run_filter_formula(const pyconv_window *windows, pyconv_padding_mode padding_mode,
                                    const pc_filter_formula *formula, const pyconv_tensor *x, const pyconv_tensor *y,
                                    const pyconv_runtime *runtime) {
    return run_filter(pc_get_current_isa(), windows, padding_mode, formula, x, y, runtime);
}

pyconv_status pyconv_filter_run(const pyconv_filter_plan *plan, int terms, const double *taps, const pyconv_tensor *x,
                                const pyconv_tensor *y, const pyconv_runtime *runtime) {
    PC_REQUIRE(plan && terms >= 1 && terms <= 3 && taps);
    const pc_filter_formula formula = {.kind = terms > 1 ? PC_FILTER_MAGNITUDE : PC_FILTER_SEPARABLE,
                                       .taps = taps,
                                       .component_count = terms,
                                       .divisor = 1};
    return run_filter(plan->isa, plan->options.windows, plan->options.padding_mode, &formula, x, y, runtime);
}

pyconv_status pyconv_filter(const pyconv_filter_options *options, const pyconv_tensor *x, const pyconv_tensor *y,
                            const pyconv_runtime *runtime) {
    PC_REQUIRE(options);
    const pyconv_filter_plan plan = {.isa = pc_get_current_isa(), .options = *options};
    return pyconv_filter_run(&plan, options->terms, options->taps, x, y, runtime);
}

pyconv_status pyconv_filter_create(const pyconv_filter_options *options, pyconv_filter_plan **plan) {
    PC_REQUIRE(options && plan);
    PC_TRY(validate_windows(options->windows, options->padding_mode));
    *plan = malloc(sizeof **plan);
    if (!*plan)
        return PYCONV_NO_MEMORY;
    **plan = (pyconv_filter_plan){.isa = pc_get_current_isa(), .options = *options};
    return PYCONV_OK;
}

void pyconv_filter_destroy(pyconv_filter_plan *plan) { free(plan); }
