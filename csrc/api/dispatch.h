// Selects the instruction set at run time.
#pragma once

#include "kernels/filter/row_pass.h"
#include "ops/dispatch_table.h"

typedef struct {
    const char *name;
    bool (*is_supported)(void);
    const pc_dispatch_table *tables[PC_DTYPE_COUNT];         // by accumulator type; null for the other types
    const pc_filter_kernels *filter_kernels[PC_DTYPE_COUNT]; // the same
} pc_isa;

const pc_isa *pc_get_current_isa(void);

// Whether operands of that type can be accumulated by that operator.
PC_INLINE bool pc_has_operator(const pc_isa *isa, pyconv_type type, pc_operator_id id) {
    return pc_is_dtype(type) && isa->tables[type] && isa->tables[type]->operators[id];
}

PC_INLINE const pc_operator *pc_get_operator(const pc_isa *isa, pyconv_type type, pc_operator_id id) {
    PC_ASSERT(pc_has_operator(isa, type, id));
    return isa->tables[type]->operators[id];
}
