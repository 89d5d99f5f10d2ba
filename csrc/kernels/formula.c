#include "kernels/formula.h"

#include "kernels/activation.h"

// `count` vectors of results, from `offset` on.
PC_INLINE void evaluate_group(vec *x, int count, pc_formula formula, const real *const *inputs, int64_t offset) {
    PC_UNROLLED (i, count) {
        vec operands[PC_MAX_ROW_INPUTS] = {0};
        PC_UNROLLED (input, pc_count_formula_inputs(formula))
            operands[input] = vload(inputs[input] + offset + i * PC_LANES);
        const vec a = operands[0];
        const vec b = operands[1];
        x[i] = formula == PC_FORMULA_ADD         ? a + b
               : formula == PC_FORMULA_SUBTRACT  ? a - b
               : formula == PC_FORMULA_MULTIPLY  ? a * b
               : formula == PC_FORMULA_DIVIDE    ? a / b
               : formula == PC_FORMULA_MAXIMUM   ? vmax_nan(a, b)
               : formula == PC_FORMULA_MINIMUM   ? -vmax_nan(-a, -b)
               : formula == PC_FORMULA_PRELU     ? vleaky_relu(a, b)
               : formula == PC_FORMULA_NORMALIZE ? vfma(a - b, operands[2], operands[3])
                                                 : a;
    }
    if (formula == PC_FORMULA_EXP)
        vexp(x, count);
    if (formula == PC_FORMULA_ERF)
        verf(x, count);
}

PC_INLINE void store_group(real *dst, int count, pc_formula formula, const real *const *inputs, int64_t offset) {
    vec x[PC_MATH_GROUP];
    evaluate_group(x, count, formula, inputs, offset);
    PC_UNROLLED (i, count)
        vstore(dst + offset + i * PC_LANES, x[i]);
}

// Partial stores are slow, so a row's last vector overlaps the one before. It is evaluated first, since `dst` may be
// an input.
PC_INLINE void evaluate_rows(pc_formula formula, const pc_rows *operands) {
    const pc_rows rows = *operands;
    const int64_t last = rows.length - PC_LANES;
    for (int64_t row = 0; row < rows.row_count; row++) {
        real *dst = rows.dst + row * rows.dst_stride;
        const real *inputs[PC_MAX_ROW_INPUTS];
        PC_UNROLLED (input, pc_count_formula_inputs(formula))
            inputs[input] = rows.inputs[input] + row * rows.input_strides[input];
        vec last_vector;
        evaluate_group(&last_vector, 1, formula, inputs, last);
        int64_t i = 0;
        for (; i < last - (PC_MATH_GROUP - 1) * PC_LANES; i += PC_MATH_GROUP * PC_LANES)
            store_group(dst, PC_MATH_GROUP, formula, inputs, i);
#pragma GCC unroll 1
        for (; i < last; i += PC_LANES)
            store_group(dst, 1, formula, inputs, i);
        vstore(dst + last, last_vector);
    }
}

#define DEFINE_KERNEL(name, input_count)                                                                               \
    static void evaluate_##name(const pc_rows *rows) { evaluate_rows(PC_FORMULA_##name, rows); }
#define TABLE_ENTRY(name, input_count) evaluate_##name,

PC_EACH_FORMULA(DEFINE_KERNEL)
static void (*const kernels[])(const pc_rows *rows) = {PC_EACH_FORMULA(TABLE_ENTRY)};

// Pads each row to one vector.
static void evaluate_short_rows(pc_formula formula, const pc_rows *rows) {
    real padded[PC_MAX_ROW_INPUTS][PC_LANES];
    pc_rows padded_rows = {.row_count = 1, .length = PC_LANES, .dst = padded[0]};
    for (int64_t row = 0; row < rows->row_count; row++) {
        for (int input = 0; input < pc_count_formula_inputs(formula); input++) {
            vstore(padded[input], vload_partial(rows->inputs[input] + row * rows->input_strides[input], rows->length));
            padded_rows.inputs[input] = padded[input];
        }
        kernels[formula](&padded_rows);
        vstore_partial(rows->dst + row * rows->dst_stride, vload(padded[0]), rows->length);
    }
}

void pc_evaluate_formula(pc_formula formula, const pc_rows *rows) {
    if (rows->length < PC_LANES)
        evaluate_short_rows(formula, rows);
    else
        kernels[formula](rows);
}
