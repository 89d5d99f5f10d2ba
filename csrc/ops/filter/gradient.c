// Recognizes the filters that the gradient kernel computes.
#include "ops/filter/plan.h"

// Whether a component is (-1, 0, 1) along `axis` times (outer, center, outer) along the other one.
static bool is_derivative(const pc_filter *filter, int component, int axis, double *weights) {
    const int other_axis = PC_H + PC_W - axis;
    const double gain = pc_compute_scalar_gain(filter, component) * pc_get_separable_tap(filter, component, axis, 2);
    for (int i = 0; i < 2; i++)
        weights[i] = gain * pc_get_separable_tap(filter, component, other_axis, i);
    return isfinite(weights[0] + weights[1]) && pc_get_separable_tap(filter, component, axis, 1) == 0 &&
           pc_get_separable_tap(filter, component, axis, 0) == -pc_get_separable_tap(filter, component, axis, 2) &&
           pc_get_separable_tap(filter, component, other_axis, 0) ==
               pc_get_separable_tap(filter, component, other_axis, 2);
}

static pc_gradient_kind find_kind(const pc_filter *filter, double *weights) {
    const bool is_magnitude = filter->formula.kind == PC_FILTER_MAGNITUDE && filter->formula.component_count == 2;
    if ((filter->formula.kind != PC_FILTER_SEPARABLE && !is_magnitude) ||
        pc_get_filter_window(filter, PC_D)->kernel > 1 || pc_get_filter_window(filter, PC_H)->kernel != 3 ||
        pc_get_filter_window(filter, PC_W)->kernel != 3)
        return PC_NO_GRADIENT;
    for (int axis = PC_H; axis <= PC_W; axis++) {
        double others[2];
        if (!is_derivative(filter, 0, axis, weights))
            continue;
        if (!is_magnitude)
            return axis == PC_H ? PC_GRADIENT_VERTICAL : PC_GRADIENT_HORIZONTAL;
        if (is_derivative(filter, 1, PC_H + PC_W - axis, others) && others[0] == weights[0] && others[1] == weights[1])
            return PC_GRADIENT_MAGNITUDE;
    }
    return PC_NO_GRADIENT;
}

void pc_detect_gradient(pc_filter_plan *plan) {
    const double *weights = plan->gradient_weights;
    plan->gradient_kind = plan->scales_input ? PC_NO_GRADIENT : find_kind(plan->filter, plan->gradient_weights);
    if (!plan->gradient_kind || (!pc_is_fixed_point(plan) && !pc_is_integer(plan->filter->y.type)))
        return;
    // An integer result takes this kernel only where it is exact.
    const double max_input = pc_is_fixed_point(plan) ? UINT8_MAX : 2 * UINT16_MAX;
    const double limit = pc_is_fixed_point(plan) ? INT16_MAX : 1 << 24;
    if (weights[0] != floor(weights[0]) || weights[1] != floor(weights[1]) ||
        (2 * fabs(weights[0]) + fabs(weights[1])) * max_input > limit)
        plan->gradient_kind = PC_NO_GRADIENT;
}
