#include "api/ordered_sum.h"

#include "api/dispatch.h"
#include "api/validation.h"

pyconv_status pc_compute_ordered_sum(const pc_ordered_sum *problem, const pyconv_runtime *runtime) {
    const pyconv_tensor *x = &problem->x;
    const pyconv_tensor *y = &problem->y;
    PC_REQUIRE(pc_is_valid_input(x, NULL, 0) && x->shape[PC_N] && pc_is_valid_input(y, NULL, 0) && y->shape[PC_N]);
    PC_REQUIRE(y->type != PYCONV_FLOAT16 && y->type != PYCONV_LONG_DOUBLE);
    PC_REQUIRE((problem->weights || problem->order == PC_SUM_BOX) && pc_is_valid_padding_mode(problem->padding_mode));
    int filtered_axis_count = 0;
    for (int axis = 0; axis < PC_RANK; axis++) {
        const int64_t size = problem->kernel_shape[axis];
        PC_REQUIRE(problem->anchor[axis] >= 0 && problem->anchor[axis] < size && size <= INT32_MAX);
        filtered_axis_count += size > 1;
    }
    PC_REQUIRE(problem->order == PC_SUM_ROW_MAJOR || problem->order == PC_SUM_DENSE ||
               ((problem->order == PC_SUM_LINE || problem->order == PC_SUM_BOX) && filtered_axis_count <= 1));
    return pc_get_current_isa()->tables[PYCONV_FLOAT64]->run_ordered_sum(problem, runtime);
}
