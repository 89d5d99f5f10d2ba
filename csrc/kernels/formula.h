// Evaluates an elementwise function on rows.
#pragma once

#include "kernels/rows.h"
#include "tensor/formula.h"

void pc_evaluate_formula(pc_formula formula, const pc_rows *rows) PC_PER_TARGET(pc_evaluate_formula);
