#include "ops/elementwise/elementwise.h"

#include "kernels/formula.h"
#include "ops/common/row_mapping.h"

// Per vector, for the thread count alone.
static void copy_tile(const void *tiling, const pc_tile *tile, pc_worker *worker) {
    (void)worker;
    const pc_view dst = pc_make_tile_view(tiling, tile, 0);
    const pc_view src = pc_make_tile_view(tiling, tile, 1);
    pc_copy(&dst, &src, tile->shape);
}

static pyconv_status copy_array(const pc_array *dst, const pc_array *src, const pyconv_runtime *runtime) {
    pc_tiling tiling;
    pc_init_tiling(&tiling, dst, src, 1, 0);
    pc_fit_tiles(&tiling, PC_L1_VALUES);
    return pc_for_each_tile(&tiling, copy_tile, &tiling, pc_tuning.arithmetic_vector_cycles, &(pc_scratch_layout){0},
                            runtime);
}

static void evaluate_rows(const void *formula, const pc_rows *rows) {
    pc_evaluate_formula(*(const pc_formula *)formula, rows);
}

pyconv_status pc_run_elementwise(const pc_elementwise *problem, const pyconv_runtime *runtime) {
    const bool is_copy = problem->formula == PC_FORMULA_COPY;
    if (is_copy && problem->activation.kind == PYCONV_IDENTITY)
        return copy_array(&problem->out, problem->inputs, runtime);
    const int input_count = pc_count_formula_inputs(problem->formula);
    const bool is_transcendental = problem->formula == PC_FORMULA_EXP || problem->formula == PC_FORMULA_ERF;
    const pc_row_mapping mapping = {
        .kernel = is_copy ? NULL : evaluate_rows,
        .context = &problem->formula,
        .is_elementwise = true,
        .tile_values = PC_L1_VALUES / (1 + input_count),
        .vector_cycles =
            is_transcendental ? pc_tuning.transcendental_vector_cycles : pc_tuning.arithmetic_vector_cycles,
        .activation = &problem->activation,
    };
    return pc_map_rows(&mapping, &problem->out, problem->inputs, input_count, runtime);
}
