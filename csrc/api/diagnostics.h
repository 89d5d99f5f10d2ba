// Lists and forces methods, for pyconv's own tests and benchmarks. It is not part of the C interface.
// runtime/trace.h reports the code paths that a run takes.
#pragma once

#include "ops/dispatch_table.h"

// Null past the operator's last method.
const char *pc_get_method_name(pc_operator_id id, int index);

// Restricts the plans that any thread creates from now on to one method; a null name lifts that. Where the method does
// not apply, creating or running such a plan gives PYCONV_UNSUPPORTED. So does an unknown name here.
pyconv_status pc_force_method(pc_operator_id id, const char *name);
const char *pc_get_forced_method(pc_operator_id id);
