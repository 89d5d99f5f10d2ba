// From the products of the forward pass to its outputs.
#include "kernels/activation.h"
#include "ops/common/write_back.h"
#include "ops/winograd/forward.h"
#include "ops/winograd/transforms.h"
#include "runtime/trace.h"

static void transform_output(const method_state *state, const pc_tile_layout *layout, const int64_t *size,
                             real *products, const pc_output_buffer *output) {
    const pc_winograd_plan *winograd = &state->winograd;
    const ptrdiff_t *strides = output->view.strides;
    const int tile_width = winograd->axes[1].output_count;
    pc_tile_batch batch = {
        .length = size[PC_C],
        .size = {winograd->axes[0].output_count, tile_width},
        .spatial_strides = {winograd->axes[0].dilation * strides[PC_H], winograd->axes[1].dilation * strides[PC_W]},
        .spatial_tile_stride = tile_width * winograd->axes[1].dilation * strides[PC_W],
        .point_stride = pc_get_product_stride(state, layout),
        .point_tile_stride = state->panel_width,
    };
    pc_tile_layout next = *layout;
    for (int64_t n = 0; n < size[PC_N]; n++)
        for (int64_t z = 0; z < size[PC_D]; z++)
            PC_FOR_TILE_ROWS (winograd, size, row)
                PC_FOR_TILE_RUNS (winograd, row, run) {
                    const ptrdiff_t offset = pc_get_offset(strides, (int64_t[]){n, 0, z, row.y, row.x}) +
                                             run.first * batch.spatial_tile_stride;
                    batch.count = run.count;
                    batch.spatial = output->view.data + offset;
                    batch.points = products + next.class_starts[run.tile_class] * state->panel_width;
                    next.class_starts[run.tile_class] += run.count;
                    pc_transform_output_tiles(winograd, &batch, run.valid_size,
                                              pc_offset_epilogue(output->epilogue, 0, offset));
                }
}

// Corrects one panel's sums before their epilogue, which then takes a pass of its own.
static void store_corrected_panel(const pc_conv_job *job, const pc_tile_layout *layout, const pc_block *part,
                                  real *products, const pc_repairs *repairs, char *scratch) {
    const method_state *state = get_state(job->plan);
    const pc_output *result = &job->conv->output;
    real *temporary = (real *)(scratch + state->offsets.tiles.products); // it may be `products`
    const pc_view sums =
        pc_make_interleaved_view((real *)(scratch + state->offsets.output), part->size, state->panel_width);
    if (!repairs || repairs->plan->needs_winograd)
        transform_output(state, layout, part->size, products, &(pc_output_buffer){.view = sums});
    if (repairs)
        pc_repair_panel(repairs, part->start[PC_C], sums.data, temporary);
    if (job->operands.are_nonnegative) {
        pc_trace("winograd.clamp");
        pc_activate(sums.data, sums.data, pc_count_pixels(part->size) * state->panel_width,
                    &(pc_activation){PYCONV_RELU});
    }
    const pc_view buffer = pc_make_interleaved_view(temporary, part->size, state->panel_width);
    const pc_output_buffer output =
        pc_open_output(result, part, pc_can_write_unbuffered(result, PC_C) ? NULL : &buffer);
    pc_loop loops[PC_RANK];
    for (int axis = 0; axis < PC_RANK; axis++)
        loops[axis] = (pc_loop){.count = axis == PC_C ? 1 : part->size[axis],
                                .dst_stride = output.view.strides[axis],
                                .src_stride = sums.strides[axis]};
    pc_simplify_loops(loops);
    PC_FOR_OUTER_LOOPS (loops, 1, dst, src) {
        const pc_epilogue epilogue = pc_offset_epilogue(output.epilogue, 0, dst);
        pc_apply_epilogue(output.view.data + dst, sums.data + src, loops[0], part->size[PC_C], &epilogue);
    }
    pc_write_back(&output, result, part);
}

void pc_store_panel(const pc_conv_job *job, const pc_tile_layout *layout, const pc_block *part, real *products,
                    const pc_repairs *repairs, char *scratch) {
    if (repairs || job->operands.are_nonnegative) {
        store_corrected_panel(job, layout, part, products, repairs, scratch);
        return;
    }
    const method_state *state = get_state(job->plan);
    const pc_output *result = &job->conv->output;
    const pc_view buffer =
        pc_make_interleaved_view((real *)(scratch + state->offsets.output), part->size, state->panel_width);
    const pc_output_buffer output =
        pc_open_output(result, part, pc_can_write_unbuffered(result, PC_C) ? NULL : &buffer);
    transform_output(state, layout, part->size, products, &output);
    pc_write_back(&output, result, part);
}
