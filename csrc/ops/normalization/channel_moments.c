// Threads compute the moments of each channel over ranges of pixels, or of whole images. The calling thread merges the
// ranges in order. The ranges follow from the shape alone, so the bits do not depend on the threads.
#include "ops/normalization/channel_moments.h"

#include "runtime/parallel_for.h"
#include "runtime/scratch.h"

enum { BLOCK_VALUES = 1 << 15, MAX_BLOCK_PANELS = PC_MAX_LINES / PC_LANES };

typedef struct {
    const pc_channel_batch *batch;
    int64_t panel_count, panels_per_block, panel_block_count;
    int64_t images_per_range, pixels_per_range, pixel_range_count;
    pc_moments *moments; // by range and panel
} moments_job;

static pyconv_status compute_block(const void *argument, int64_t index, pc_worker *worker) {
    (void)worker;
    const moments_job *job = argument;
    const pc_channel_batch *batch = job->batch;
    const int64_t range = index / job->panel_block_count;
    const int64_t first_panel = index % job->panel_block_count * job->panels_per_block;
    const int64_t first_channel = first_panel * PC_LANES;
    const int64_t first_image = range / job->pixel_range_count * job->images_per_range;
    const int64_t end_image = pc_min(batch->image_count, first_image + job->images_per_range);
    const int64_t first_pixel = range % job->pixel_range_count * job->pixels_per_range;
    pc_lines lines = {
        .line_stride = batch->channel_stride,
        .value_stride = batch->pixel_stride,
        .line_count = pc_min(job->panels_per_block * PC_LANES, batch->channel_count - first_channel),
        .length = pc_min(job->pixels_per_range, batch->pixel_count - first_pixel),
    };
    pc_moments *moments = job->moments + range * job->panel_count + first_panel;
    memset(moments, 0, pc_count_vectors(lines.line_count) * sizeof *moments);
    for (int64_t image = first_image; image < end_image; image++) {
        const ptrdiff_t offset =
            image * batch->batch_stride + first_channel * batch->channel_stride + first_pixel * batch->pixel_stride;
        lines.data = batch->x + offset;
        if (batch->factors)
            pc_accumulate_products(moments, &lines, batch->factors + offset, batch->centers + first_channel);
        else
            pc_accumulate_moments(moments, &lines, batch->epsilon);
    }
    return PYCONV_OK;
}

static moments_job plan_job(const pc_channel_batch *batch) {
    moments_job job = {.batch = batch, .panel_count = pc_count_vectors(batch->channel_count), .images_per_range = 1};
    const int64_t image_values = PC_LANES * batch->pixel_count; // of a panel
    if (batch->merges_images)
        job.images_per_range = pc_split_evenly(batch->image_count, pc_ceil_div(BLOCK_VALUES, image_values));
    const int64_t max_planar_panels = pc_ceil_div(BLOCK_VALUES, image_values * job.images_per_range);
    job.panels_per_block = pc_split_evenly(
        job.panel_count, batch->pixel_stride == 1 ? pc_min(max_planar_panels, MAX_BLOCK_PANELS) : MAX_BLOCK_PANELS);
    job.panel_block_count = pc_ceil_div(job.panel_count, job.panels_per_block);
    const int64_t block_channels = pc_min(batch->channel_count, job.panels_per_block * PC_LANES);
    job.pixels_per_range = pc_round_up(pc_ceil_div(BLOCK_VALUES, block_channels), PC_MOMENT_CHUNK);
    job.pixel_range_count = pc_ceil_div(batch->pixel_count, job.pixels_per_range);
    return job;
}

pyconv_status pc_compute_channel_moments(const pc_channel_batch *batch, pc_moments *panels,
                                         const pyconv_runtime *runtime) {
    moments_job job = plan_job(batch);
    const int64_t range_count = pc_ceil_div(batch->image_count, job.images_per_range) * job.pixel_range_count;
    PC_SCOPED void *moments = pc_acquire_scratch(pc_saturating_mul(range_count * job.panel_count, sizeof(pc_moments)));
    if (!moments)
        return PYCONV_NO_MEMORY;
    job.moments = moments;
    const double value_count = (double)batch->image_count * batch->channel_count * batch->pixel_count;
    const pc_schedule schedule = {
        .block_count = range_count * job.panel_block_count,
        .thread_count = pc_limit_threads(runtime->threads, pc_tuning.statistics_vector_cycles * value_count / PC_LANES),
    };
    PC_TRY(pc_parallel_for(runtime, &schedule, compute_block, &job));

    const int64_t ranges_per_result = batch->merges_images ? range_count : job.pixel_range_count;
    for (int64_t first = 0; first < range_count; first += ranges_per_result) {
        memcpy(panels, job.moments + first * job.panel_count, job.panel_count * sizeof *panels);
        for (int64_t range = first + 1; range < first + ranges_per_result; range++)
            for (int64_t panel = 0; panel < job.panel_count; panel++)
                (batch->factors ? pc_merge_products : pc_merge_moments)(&panels[panel],
                                                                        &job.moments[range * job.panel_count + panel]);
        panels += job.panel_count;
    }
    return PYCONV_OK;
}
