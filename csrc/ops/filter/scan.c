// The van Herk/Gil-Werman algorithm. With the rows cut into segments as long as the window, a window is a suffix of one
// segment and a prefix of the next. The suffixes replace their rows in the ring buffer.
#include "ops/filter/strip.h"

// `index` may exceed the ring buffer by less than its size.
static char *get_ring_row(const pc_strip *strip, int64_t index) {
    return pc_get_ring_row(strip, index < strip->sweep->ring_size ? index : index - strip->sweep->ring_size);
}

static void flush_steps(const pc_strip *strip, pc_scan *scan) {
    if (!scan->step_count)
        return;
    strip->plan->kernels->scan(strip->plan->reduction, scan);
    scan->step_count = 0;
}

// `is_first` starts a new carry, and requires that no step is pending.
PC_INLINE void append_step(const pc_strip *strip, pc_scan *scan, pc_scan_step step, bool is_first) {
    if (!scan->step_count)
        scan->identity = is_first ? strip->plan->kernels->identities[strip->plan->reduction] : NULL;
    scan->steps[scan->step_count++] = step;
    if (scan->step_count == PC_MAX_SCAN_STEPS)
        flush_steps(strip, scan);
}

// Reduces the suffixes from `position` on, whose rows are `rows`. One that is a whole window goes to `dst`.
static void start_segment(pc_strip *strip, pc_scan *scan, char *dst, char *const *rows, int64_t position,
                          int64_t ring_index) {
    const int64_t size = strip->sweep->windows[1].kernel;
    const int64_t suffix_size = size - position % size;
    flush_steps(strip, scan);
    for (int64_t i = suffix_size - 1; i >= 0; i--) {
        char *suffix = suffix_size - i == size ? dst : get_ring_row(strip, ring_index + i);
        append_step(strip, scan, (pc_scan_step){.src = rows[i], .dst = suffix}, i == suffix_size - 1);
    }
    flush_steps(strip, scan);
    strip->segment_end = position + suffix_size;
    strip->prefix_count = 0;
}

void pc_scan_windows(pc_strip *strip, const pc_row_batch *batch, int64_t first_row) {
    const pc_sweep *sweep = strip->sweep;
    pc_scan scan;
    scan.step_count = 0;
    scan.length = batch->length;
    scan.carry = pc_get_buffer_row(strip, PC_BUFFER_CARRY, 0);
    int64_t ring_index = first_row * sweep->ring_step % sweep->ring_size;
    for (int64_t row = 0; row < batch->row_count; row++, ring_index += sweep->ring_step) {
        const int64_t position = (first_row + row) * sweep->ring_step;
        char *const *rows = batch->src + row * sweep->ring_step;
        if (position >= strip->segment_end)
            start_segment(strip, &scan, batch->dst[row], rows, position, ring_index);
        const int64_t suffix_size = strip->segment_end - position;
        const char *suffix = get_ring_row(strip, ring_index);
        // Under a stride, each step but the last stores a result that the next one replaces.
        for (; suffix_size + strip->prefix_count < sweep->windows[1].kernel; strip->prefix_count++) {
            const pc_scan_step step = {rows[suffix_size + strip->prefix_count], suffix, batch->dst[row]};
            append_step(strip, &scan, step, !strip->prefix_count);
        }
    }
    flush_steps(strip, &scan);
}
