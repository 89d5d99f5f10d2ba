#include "kernels/activation.h"

// dst = activation(src) + residual, for arrays of equal strides.
typedef struct {
    real *dst;
    const real *src;
    const real *residual; // or null
    const pc_activation *activation;
} operands;

// Rows of groups of vectors. The groups of a row are in [first, end).
typedef struct {
    int64_t row_count;
    ptrdiff_t row_stride;
    ptrdiff_t first, end, group_stride;
    ptrdiff_t vector_stride; // within a group; 0 for single vectors, of which the last may be partial
} group_grid;

PC_INLINE void activate_groups(operands arrays, group_grid grid, int count, pyconv_activation kind) {
    const real alpha = arrays.activation->alpha;
    const real beta = arrays.activation->beta;
    for (int64_t row = 0; row < grid.row_count; row++) {
        for (ptrdiff_t offset = grid.first; offset < grid.end; offset += grid.group_stride) {
            const int lanes = count > 1 ? PC_LANES : pc_min(PC_LANES, grid.end - offset);
            vec x[PC_MATH_GROUP];
            PC_UNROLLED (i, count)
                x[i] = vload_partial(arrays.src + offset + i * grid.vector_stride, lanes);
            vactivate(x, count, kind, alpha, beta);
            if (arrays.residual)
                PC_UNROLLED (i, count)
                    x[i] += vload_partial(arrays.residual + offset + i * grid.vector_stride, lanes);
            PC_UNROLLED (i, count)
                vstore_partial(arrays.dst + offset + i * grid.vector_stride, x[i], lanes);
        }
        grid.first += grid.row_stride;
        grid.end += grid.row_stride;
    }
}

typedef void activation_kernel(const operands *arrays, const group_grid *grid);

#define EACH_PIECEWISE_ACTIVATION(X) X(IDENTITY) X(RELU) X(RELU6) X(LEAKY_RELU) X(CLIP) X(HARDSIGMOID) X(HARDSWISH)
#define EACH_SMOOTH_ACTIVATION(X) X(SIGMOID) X(TANH) X(SILU) X(GELU) X(GELU_TANH) X(MISH) X(ELU)
#define EACH_ACTIVATION(X) EACH_PIECEWISE_ACTIVATION(X) EACH_SMOOTH_ACTIVATION(X)
#define DEFINE(kind)                                                                                                   \
    static void activate_##kind(const operands *arrays, const group_grid *grid) {                                      \
        if (grid->vector_stride)                                                                                       \
            activate_groups(*arrays, *grid, PC_MATH_GROUP, PYCONV_##kind);                                             \
        else                                                                                                           \
            activate_groups(*arrays, *grid, 1, PYCONV_##kind);                                                         \
    }
#define ENTRY(kind) [PYCONV_##kind] = activate_##kind,

EACH_ACTIVATION(DEFINE)
static activation_kernel *const kernels[] = {EACH_ACTIVATION(ENTRY)};

static void run_kernel(const operands *arrays, group_grid grid) {
    if (grid.row_count && grid.first < grid.end)
        kernels[arrays->activation->kind](arrays, &grid);
}

// Groups run along each row as far as they can, and then down the columns that remain, since a GEMM panel's rows are
// shorter than a group.
static void activate_rows(const operands *arrays, int64_t row_count, ptrdiff_t stride, int64_t length) {
    const int64_t group_length = PC_MATH_GROUP * PC_LANES;
    const int64_t groups_end = length / group_length * group_length;
    const int64_t vectors_end = length / PC_LANES * PC_LANES;
    const int64_t row_groups = row_count / PC_MATH_GROUP;
    const ptrdiff_t last_rows = row_groups * PC_MATH_GROUP * stride;
    run_kernel(arrays, (group_grid){row_count, stride, 0, groups_end, group_length, PC_LANES});
    run_kernel(arrays, (group_grid){row_groups, PC_MATH_GROUP * stride, groups_end, vectors_end, PC_LANES, stride});
    run_kernel(arrays, (group_grid){row_count % PC_MATH_GROUP, stride, last_rows + groups_end, last_rows + vectors_end,
                                    PC_LANES});
    run_kernel(arrays, (group_grid){row_count, stride, vectors_end, length, PC_LANES});
}

PC_INLINE void apply_slope_vector(operands arrays, ptrdiff_t offset, const real *slopes, bool per_lane, int lanes) {
    vec x = vload_partial(arrays.src + offset, lanes);
    x = vleaky_relu(x, per_lane ? vload_partial(slopes, lanes) : vsplat(*slopes));
    if (arrays.residual)
        x += vload_partial(arrays.residual + offset, lanes);
    vstore_partial(arrays.dst + offset, x, lanes);
}

static void apply_slopes(operands arrays, pc_loop rows, pc_loop columns) {
    for (int64_t row = 0; row < rows.count; row++) {
        const real *slopes = (const real *)arrays.activation->slopes + row * rows.src_stride;
        const ptrdiff_t offset = row * rows.dst_stride;
        int64_t i = 0;
        for (; i + PC_LANES <= columns.count; i += PC_LANES)
            apply_slope_vector(arrays, offset + i, slopes + i * columns.src_stride, columns.src_stride, PC_LANES);
        if (i < columns.count)
            apply_slope_vector(arrays, offset + i, slopes + i * columns.src_stride, columns.src_stride,
                               columns.count - i);
    }
}

static void activate(operands arrays, pc_loop rows, pc_loop columns) {
    if (arrays.activation->slopes)
        apply_slopes(arrays, rows, columns);
    else
        activate_rows(&arrays, rows.count, rows.dst_stride, columns.count);
}

void pc_activate(real *dst, const real *src, int64_t count, const pc_activation *activation) {
    activate((operands){dst, src, NULL, activation}, PC_SINGLE_ITERATION, (pc_loop){count, 1, 1});
}

void pc_activate_view(const pc_view *view, const int64_t *shape, const pc_activation *activation,
                      const real *residual) {
    pc_loop loops[PC_RANK]; // their source is the slopes
    for (int axis = 0; axis < PC_RANK; axis++)
        loops[axis] = (pc_loop){shape[axis], view->strides[axis], activation->slopes && axis == PC_C};
    pc_simplify_loops(loops);
    const int row_level = loops[0].dst_stride == 1;
    PC_FOR_OUTER_LOOPS (loops, row_level + 1, offset, channel) {
        pc_activation shifted = *activation;
        if (shifted.slopes)
            shifted.slopes = (const real *)shifted.slopes + channel;
        real *values = view->data + offset;
        activate((operands){values, values, residual ? residual + offset : NULL, &shifted}, loops[row_level],
                 row_level ? loops[0] : PC_SINGLE_ITERATION);
    }
}
