// Converts a filter's weights to the accumulator type, and bounds the error that its arithmetic can have.
//
// An integer result is rounded, which adds 0.5 to that error. Any exact value that is an integer is thus reproduced.
#include <float.h>

#include "ops/filter/plan.h"

static const double MAX_ERROR = 0.24;
static const double MAX_SCALED_GAIN = 0x1p100; // so that the input scale is a normal float32

enum {
    MAX_FLOAT32_INTEGER = 1 << 24,
    MAX_FLOAT32_CHAIN = 1024, // terms that a mean adds one after another
    FIXED_ONE = 1 << 15,      // a fixed-point weight of 1, which is just out of range
    MAX_INPUT_SHIFT = 7,
    MAX_SHIFT = 14,
};

// Runs its body for each weight of a pass: term->weights[index], of a term of that kind.
#define FOR_WEIGHTS(pass, kind, term, index)                                                                           \
    for (int64_t kind = 0, first_ = 0; kind < PC_TERM_KINDS; first_ += (pass)->counts[kind++])                         \
        for (pc_term *term = (pass)->terms + first_; term < (pass)->terms + first_ + (pass)->counts[kind]; term++)     \
            for (int index = 0; index < pc_get_chain_length(kind); index++)

static bool reads_line(const pc_stage *stage, const pc_term *term) {
    return stage->reads_line && term->first.row == PC_MAX_BATCH;
}

static pc_stage *get_last_weighted_stage(pc_filter_plan *plan) {
    pc_stage *stage = &plan->stages[plan->stage_count - 1];
    while (!pc_is_weighted(stage))
        stage--;
    return stage;
}

static bool has_pairs(const pc_row_pass *pass) {
    for (int kind = 0; pc_get_second_sign(kind); kind++)
        if (pass->counts[kind])
            return true;
    return false;
}

static void multiply_weights(pc_row_pass *pass, double factor) {
    FOR_WEIGHTS (pass, kind, term, index)
        term->weights[index].float64 *= factor;
}

// ---- Floats

typedef struct {
    double magnitude, error; // upper bounds
    bool is_integer;
} float_bound;

// A sum of integers is exact while it is small enough. Otherwise each rounding errs by half a unit of its result.
static void add_rounding(float_bound *bound, double magnitude, double count) {
    if (!bound->is_integer || magnitude > MAX_FLOAT32_INTEGER)
        bound->error += count * magnitude * (FLT_EPSILON / 2);
}

static float_bound bound_float32_pass(const pc_stage *stage, const pc_row_pass *pass, float_bound rows,
                                      float_bound line) {
    float_bound sum = {.is_integer = rows.is_integer};
    FOR_WEIGHTS (pass, kind, term, index) {
        const float_bound input = reads_line(stage, term) ? line : rows;
        const double weight = term->weights[index].float64;
        const double gain = fabs(weight) * (pc_get_second_sign(kind) ? 2 : 1);
        sum.is_integer &= weight == floor(weight);
        sum.magnitude += gain * input.magnitude;
        sum.error += gain * input.error;
        add_rounding(&sum, gain * input.magnitude, 3); // of the pair, the weight and the product
        add_rounding(&sum, sum.magnitude, 1);
    }
    return sum;
}

static double bound_float32_error(const pc_filter_plan *plan) {
    const pyconv_type input = plan->filter->x.type;
    if (!pc_is_integer(input))
        return INFINITY; // no type bounds the values that may cancel
    float_bound rows = {.magnitude = pc_get_item_size(input) == 1 ? UINT8_MAX : UINT16_MAX, .is_integer = true};
    float_bound line = rows;
    for (const pc_stage *stage = plan->stages; stage < plan->stages + plan->stage_count; stage++) {
        if (stage->reduced_count) {
            rows.magnitude *= stage->reduced_count;
            rows.error *= stage->reduced_count;
            add_rounding(&rows, rows.magnitude, stage->reduced_count / 2 + 1);
        } else if (pc_is_weighted(stage)) {
            float_bound result = bound_float32_pass(stage, stage->passes, rows, line);
            for (int i = 1; i < stage->pass_count; i++)
                result.error += bound_float32_pass(stage, &stage->passes[i], rows, line).error;
            rows = result;
        }
        if (stage->pads)
            line = rows;
    }
    // A division or a root matters only where the result is in the range of its type.
    return rows.error / plan->filter->formula.divisor + 3 * UINT16_MAX * (FLT_EPSILON / 2);
}

static bool is_float32_exact_enough(const pc_filter_plan *plan) {
    if (pc_is_integer(plan->filter->y.type))
        return bound_float32_error(plan) <= MAX_ERROR;
    for (int i = 0; i < plan->stage_count; i++)
        if (plan->stages[i].reduced_count > MAX_FLOAT32_CHAIN)
            return false;
    return plan->filter->formula.divisor <= MAX_FLOAT32_INTEGER; // so that a window of ones has an exact sum
}

// A power of two, which changes no bits but those of subnormals. With it, neither the sum of a mean overflows, nor a
// pair of the values that reach the last weighted stage, whose weights may be small.
static double select_input_scale(pc_filter_plan *plan) {
    const pc_stage *last = get_last_weighted_stage(plan);
    double gain = 2;
    for (const pc_stage *stage = plan->stages; stage < last; stage++) {
        double stage_gain = 0;
        FOR_WEIGHTS (stage->passes, kind, term, index)
            stage_gain += fabs(term->weights[index].float64) * (pc_get_second_sign(kind) ? 2 : 1);
        gain *= fmax(1, stage_gain);
    }
    return ldexp(1, -ilogb(fmax(plan->filter->formula.divisor, fmin(gain, MAX_SCALED_GAIN))) - 1);
}

static bool convert_to_floats(pc_filter_plan *plan) {
    const bool is_float32 = plan->kernels->type == PYCONV_FLOAT32;
    if (is_float32 && !is_float32_exact_enough(plan))
        return false;
    plan->scale = plan->scales_input ? select_input_scale(plan) : 1;
    plan->stages[0].factor = plan->scale;
    pc_row_pass *last_pass = get_last_weighted_stage(plan)->passes;
    last_pass->divisor = plan->filter->formula.divisor * plan->scale;
    last_pass->divides = last_pass->divisor != 1 && !plan->filter->has_varying_divisors;

    bool is_in_range = true;
    for (pc_stage *stage = plan->stages; is_float32 && stage < plan->stages + plan->stage_count; stage++)
        for (int i = 0; i < stage->pass_count; i++)
            FOR_WEIGHTS (&stage->passes[i], kind, term, index) {
                const double weight = term->weights[index].float64;
                term->weights[index].float32 = weight;
                is_in_range &= isfinite(weight) == isfinite((float)weight);
            }
    return is_in_range;
}

// ---- Fixed point

// What the lanes of a row can hold.
typedef struct {
    double min, max; // min <= 0 <= max
    int shift;       // a lane is the exact value times 2^shift, within `error`
    double error;
    int64_t unit; // a power of two that divides every lane
} fixed_bound;

// The largest magnitude that `stage` may store, so that nothing overflows before another stage scales it.
static int64_t get_limit(const pc_filter_plan *plan, const pc_stage *stage) {
    if (++stage == plan->stages + plan->stage_count)
        return INT16_MAX;
    if (pc_is_weighted(stage))
        return INT16_MAX / (has_pairs(stage->passes) ? 2 : 1);
    const int64_t limit = get_limit(plan, stage);
    if (stage->kind == PC_STAGE_SHIFT)
        return pc_min(UINT16_MAX, (limit << PC_SUM_SHIFT) + (1 << PC_SUM_SHIFT) - 1);
    return limit / pc_max(1, stage->reduced_count);
}

// The weight of a product whose result has `shift`, over FIXED_ONE.
static double scale_weight(double weight, const fixed_bound *input, int shift) {
    return ldexp(weight, shift - input->shift + 15);
}

// The bound of a pass whose result has that shift. Its maximum is infinite if a weight is out of range.
static fixed_bound bound_fixed_pass(const pc_stage *stage, fixed_bound rows, fixed_bound line, int shift) {
    fixed_bound sum = {.shift = shift, .unit = FIXED_ONE};
    double min_deviation = 0; // from the rounding of the weights
    double max_deviation = 0;
    FOR_WEIGHTS (stage->passes, kind, term, index) {
        const fixed_bound *input = reads_line(stage, term) ? &line : &rows;
        const int sign = pc_get_second_sign(kind);
        const double min = input->min + (sign < 0 ? -input->max : sign * input->min);
        const double max = input->max + (sign < 0 ? -input->min : sign * input->max);
        const double exact = scale_weight(term->weights[index].float64, input, shift);
        const double weight = round(exact);
        if (!(fabs(weight) < FIXED_ONE))
            return (fixed_bound){.max = INFINITY};
        const double deviation = (weight - exact) / FIXED_ONE;
        min_deviation += deviation * (deviation < 0 ? max : min);
        max_deviation += deviation * (deviation < 0 ? min : max);
        sum.min += floor(weight * (weight < 0 ? max : min) / FIXED_ONE);
        sum.max += ceil(weight * (weight < 0 ? min : max) / FIXED_ONE);

        const int64_t product = input->unit * (int64_t)weight;
        const int64_t unit = product ? (product & -product) / FIXED_ONE : FIXED_ONE;
        sum.unit = pc_min(sum.unit, pc_max(1, unit));
        sum.error += fabs(exact) / FIXED_ONE * (sign ? 2 : 1) * input->error + (unit ? 0 : 0.5);
    }
    sum.error += fmax(max_deviation, -min_deviation);
    return sum;
}

// Takes the largest shift at which nothing overflows, which loses the least to rounding.
static bool quantize_pass(const pc_filter_plan *plan, pc_stage *stage, fixed_bound *rows, fixed_bound line,
                          bool is_last) {
    double gain = 0;
    FOR_WEIGHTS (stage->passes, kind, term, index)
        gain = fmax(gain, fabs(term->weights[index].float64));
    const int first_shift = gain > 0 && isfinite(gain) ? pc_min(MAX_SHIFT, rows->shift - ilogb(gain) - 1) : 0;
    const int64_t limit = get_limit(plan, stage);
    for (int shift = first_shift; shift >= (is_last ? 0 : first_shift - MAX_SHIFT); shift--) {
        const fixed_bound sum = bound_fixed_pass(stage, *rows, line, shift);
        if (fmax(sum.max + (is_last ? 1 << shift >> 1 : 0), -sum.min) > limit)
            continue;
        FOR_WEIGHTS (stage->passes, kind, term, index)
            term->weights[index].int16 =
                round(scale_weight(term->weights[index].float64, reads_line(stage, term) ? &line : rows, shift));
        *rows = sum;
        return true;
    }
    return false;
}

// Lets a short vertical pass read the bytes of the source, if its products need no rounding.
static void skip_widening_load(pc_stage *load, int input_shift) {
    pc_row_pass *pass = load[1].passes;
    const int unit = FIXED_ONE >> input_shift;
    bool is_exact = !load->pads && load[1].kind == PC_STAGE_WEIGHTED && pc_can_widen(pass);
    FOR_WEIGHTS (pass, kind, term, index)
        is_exact = is_exact && term->weights[index].int16 % unit == 0;
    if (!is_exact)
        return;
    FOR_WEIGHTS (pass, kind, term, index)
        term->weights[index].int16 /= unit;
    pass->widens = true;
    load->copies = false;
    load->factor = 1;
    load->item_size = 1;
}

static bool convert_to_fixed_point(pc_filter_plan *plan) {
    pc_stage *last = get_last_weighted_stage(plan);
    last->passes[0].narrows = plan->filter->y.type == PYCONV_UINT8;
    for (pc_stage *stage = last; stage < plan->stages + plan->stage_count; stage++)
        stage->item_size = pc_get_item_size(plan->filter->y.type);
    if (plan->gradient_kind) {
        FOR_WEIGHTS (last->passes, kind, term, index)
            term->weights[index].int16 = term->weights[index].float64;
        plan->stages[0].item_size = 1;
        return true;
    }
    multiply_weights(last->passes, 1 / plan->filter->formula.divisor);
    const int64_t max_factor = get_limit(plan, plan->stages) / UINT8_MAX;
    if (!max_factor)
        return false;
    const int input_shift = pc_min(MAX_INPUT_SHIFT, ilogb(max_factor));
    plan->stages[0].factor = 1 << input_shift;

    fixed_bound rows = {.max = UINT8_MAX << input_shift, .shift = input_shift, .unit = 1 << input_shift};
    fixed_bound line = rows;
    for (pc_stage *stage = plan->stages; stage <= last; stage++) {
        if (stage->reduced_count) {
            rows.max *= stage->reduced_count;
            rows.error *= stage->reduced_count;
        } else if (stage->kind == PC_STAGE_SHIFT) {
            rows = (fixed_bound){.max = floor(ldexp(rows.max, -PC_SUM_SHIFT)),
                                 .shift = rows.shift - PC_SUM_SHIFT,
                                 .error = ldexp(rows.error, -PC_SUM_SHIFT) + 1,
                                 .unit = 1};
        } else if (pc_is_weighted(stage) && !quantize_pass(plan, stage, &rows, line, stage == last)) {
            return false;
        }
        if (stage->pads)
            line = rows;
    }
    last->passes[0].output_shift = rows.shift;
    skip_widening_load(plan->stages, input_shift);
    return ldexp(rows.error, -rows.shift) <= MAX_ERROR;
}

bool pc_convert_filter_weights(pc_filter_plan *plan) {
    if (pc_is_extremum(plan->filter))
        return true;
    return pc_is_fixed_point(plan) ? convert_to_fixed_point(plan) : convert_to_floats(plan);
}
