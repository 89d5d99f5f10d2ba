#include "ops/conv/fft_planes.h"

#include "kernels/elementwise.h"
#include "runtime/trace.h"

enum {
    MIN_POLLED_LENGTH = 1 << 17, // longer parts take over a millisecond, so they poll for an interrupt
    MIN_PARALLEL_LENGTH = 32 * PC_FFT_CHUNK_LENGTH,
    BLOCK_BUTTERFLIES = PC_FFT_CHUNK_LENGTH, // it divides those of every pass of such a transform
    PARTS_PER_THREAD = 2,
};

static void correlate_chunk(const pc_fft_planes *planes, int64_t offset, int64_t length, double turns) {
    pc_chunk_twiddles twiddles;
    pc_compute_chunk_twiddles(&twiddles, length, turns);
    const int64_t half = planes->length / 2;
    const pc_spectra chunks = {.data = planes->data + offset, .imaginary_offset = half, .stride = planes->stride};
    for (int64_t i = 0; i < planes->input_count; i++)
        pc_transform_chunk(chunks.data + i * chunks.stride, chunks.data + i * chunks.stride + half, &twiddles, false);

    // The products wait in scratch while others need the input spectra, so the first comes last.
    for (int64_t i = planes->output_count - 1; i >= 0; i--) {
        const pc_spectra product =
            i ? (pc_spectra){.data = planes->products + 2 * (i - 1) * length, .imaginary_offset = length} : chunks;
        const pc_spectra kernels = {
            .data = (real *)planes->kernels + i * planes->input_count * planes->length + offset,
            .imaginary_offset = half,
            .stride = planes->length,
        };
        pc_correlate_spectra(product, chunks, kernels, planes->input_count, length);
        pc_transform_chunk(product.data, product.data + product.imaginary_offset, &twiddles, true);
    }
    for (int64_t i = 1; i < planes->output_count; i++)
        for (int part = 0; part < 2; part++)
            memcpy(chunks.data + i * chunks.stride + part * half, planes->products + (2 * (i - 1) + part) * length,
                   length * sizeof(real));
}

// A part of the planes, which is `length` complex values from `offset` on.
typedef struct {
    int64_t offset, length;
    double turns;
} fft_part;

static bool is_chunk(int64_t length) { return length % 3 && length <= PC_FFT_CHUNK_LENGTH; }
static int select_radix(int64_t length) { return length % 3 == 0 ? 3 : length == 2 * PC_FFT_CHUNK_LENGTH ? 2 : 4; }

static fft_part get_subpart(fft_part part, int index) {
    const int radix = select_radix(part.length);
    const int64_t length = part.length / radix;
    return (fft_part){
        .offset = part.offset + index * length, .length = length, .turns = pc_get_part_turns(part.turns, radix, index)};
}

// Runs `count` butterflies of the part's pass, from `first` on.
static void run_passes(const pc_fft_planes *planes, fft_part part, int64_t first, int64_t count, bool inverse) {
    for (int64_t i = 0; i < (inverse ? planes->output_count : planes->input_count); i++) {
        real *re = planes->data + i * planes->stride + part.offset + first;
        const pc_fft_block block = {
            .re = re, .im = re + planes->length / 2, .length = part.length, .turns = part.turns};
        pc_run_fft_pass(&block, count, select_radix(part.length), inverse);
    }
}

// The recursion is depth first and includes the inverse, so a part stays in the smallest cache that holds it.
static pyconv_status transform_part(const pc_fft_planes *planes, fft_part part, pc_worker *worker) {
    if (is_chunk(part.length)) {
        correlate_chunk(planes, part.offset, part.length, part.turns);
        return PYCONV_OK;
    }
    if (part.length >= MIN_POLLED_LENGTH)
        PC_TRY(pc_poll_status(worker));
    const int radix = select_radix(part.length);
    run_passes(planes, part, 0, part.length / radix, false);
    for (int i = 0; i < radix; i++)
        PC_TRY(transform_part(planes, get_subpart(part, i), worker));
    run_passes(planes, part, 0, part.length / radix, true);
    return PYCONV_OK;
}

static fft_part get_whole_part(const pc_fft_planes *planes) {
    return (fft_part){.length = planes->length / 2, .turns = 0.25};
}

// All the parts of one length, which the recursion reaches at the same depth.
typedef struct {
    const pc_fft_planes *planes;
    int64_t length;
    bool inverse;
} fft_level;

static fft_part find_part(const fft_level *level, int64_t offset) {
    fft_part part = get_whole_part(level->planes);
    while (part.length > level->length)
        part = get_subpart(part, (offset - part.offset) / (part.length / select_radix(part.length)));
    return part;
}

static pyconv_status run_pass_block(const void *argument, int64_t index, pc_worker *worker) {
    (void)worker;
    const fft_level *level = argument;
    const int64_t part_butterflies = level->length / select_radix(level->length);
    const int64_t first = index * BLOCK_BUTTERFLIES;
    const fft_part part = find_part(level, first / part_butterflies * level->length);
    run_passes(level->planes, part, first % part_butterflies, BLOCK_BUTTERFLIES, level->inverse);
    return PYCONV_OK;
}

static pyconv_status run_part_block(const void *argument, int64_t index, pc_worker *worker) {
    const fft_level *level = argument;
    pc_fft_planes planes = *level->planes;
    planes.products = (real *)worker->scratch;
    return transform_part(&planes, find_part(level, index * level->length), worker);
}

// The same recursion, breadth first until there are enough parts for the idle threads.
static pyconv_status transform_level(const pc_fft_planes *planes, int64_t length, pc_worker *worker) {
    const int64_t part_count = planes->length / 2 / length;
    pc_schedule schedule = {.thread_count = worker->nested_thread_count};
    fft_level level = {.planes = planes, .length = length};
    if (part_count >= PARTS_PER_THREAD * schedule.thread_count || is_chunk(length)) {
        schedule.block_count = part_count;
        pc_reserve(&schedule.scratch, pc_count_product_values(pc_max(1, planes->output_count)) * sizeof(real));
        return pc_run_nested_loop(worker, &schedule, run_part_block, &level);
    }
    schedule.block_count = planes->length / 2 / select_radix(length) / BLOCK_BUTTERFLIES;
    PC_TRY(pc_run_nested_loop(worker, &schedule, run_pass_block, &level));
    PC_TRY(transform_level(planes, length / select_radix(length), worker));
    level.inverse = true;
    return planes->output_count ? pc_run_nested_loop(worker, &schedule, run_pass_block, &level) : PYCONV_OK;
}

pyconv_status pc_transform_planes(const pc_fft_planes *planes, pc_worker *worker) {
    if (worker->nested_thread_count <= 1 || planes->length < MIN_PARALLEL_LENGTH)
        return transform_part(planes, get_whole_part(planes), worker);
    pc_trace("fft.parallel_transform");
    return transform_level(planes, planes->length / 2, worker);
}

int64_t pc_embed_kernel(real *plane, int64_t length, const ptrdiff_t *strides, const pyconv_tensor *kernel) {
    pc_view view = {.data = plane};
    memcpy(view.strides, strides, sizeof view.strides);
    memset(plane, 0, length * sizeof(real));
    pc_load(&view, kernel);
    return pc_get_plane_span(kernel->shape, strides);
}

pyconv_status pc_transform_kernel(real *plane, int64_t length, int64_t span, pc_worker *worker) {
    pc_scale(plane, span, 2.0 / length);
    return pc_transform_planes(&(pc_fft_planes){.data = plane, .length = length, .input_count = 1}, worker);
}
