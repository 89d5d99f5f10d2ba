#include "api/diagnostics.h"

#include <stdatomic.h>

#include "api/dispatch.h"

static _Atomic(const char *) forced_methods[PC_OPERATOR_COUNT];

const char *pc_get_method_name(pc_operator_id id, int index) {
    const pc_operator *op =
        pc_get_operator(pc_get_current_isa(), PYCONV_FLOAT32, id); // all targets have the same names
    return op->get_method_name ? op->get_method_name(index) : NULL;
}

pyconv_status pc_force_method(pc_operator_id id, const char *name) {
    const char *static_name = NULL;
    for (int i = 0; name && pc_get_method_name(id, i); i++)
        if (!strcmp(pc_get_method_name(id, i), name))
            static_name = pc_get_method_name(id, i);
    if (name && !static_name)
        return PYCONV_UNSUPPORTED;
    forced_methods[id] = static_name;
    return PYCONV_OK;
}

const char *pc_get_forced_method(pc_operator_id id) { return forced_methods[id]; }
