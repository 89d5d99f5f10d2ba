#include "ops/filter/copy.h"

enum { MIN_INNER_COUNT = 8 };

// An item of `size` up to twice `part_size` bytes is two moves, which may overlap.
PC_INLINE void copy_rows(char *restrict dst, const char *restrict src, size_t size, size_t part_size, pc_loop items,
                         pc_loop rows) {
    for (int64_t row = 0; row < rows.count; row++) {
        for (int64_t i = 0; i < items.count; i++) {
            char *dst_item = dst + row * rows.dst_stride + i * items.dst_stride;
            const char *src_item = src + row * rows.src_stride + i * items.src_stride;
            memcpy(dst_item, src_item, part_size);
            if (size != part_size)
                memcpy(dst_item + size - part_size, src_item + size - part_size, part_size);
        }
    }
}

// Every second value, as the low half of one twice as wide. The compiler vectorizes that, but not a stride.
#define DEFINE_DECIMATION(type, wide_type)                                                                             \
    static void decimate_##type(char *restrict dst, const char *restrict src, int64_t count) {                         \
        for (int64_t i = 0; i < count; i++) {                                                                          \
            wide_type pair;                                                                                            \
            memcpy(&pair, src + i * sizeof pair, sizeof pair);                                                         \
            const type value = pair;                                                                                   \
            memcpy(dst + i * sizeof value, &value, sizeof value);                                                      \
        }                                                                                                              \
    }
DEFINE_DECIMATION(uint8_t, uint16_t)
DEFINE_DECIMATION(uint16_t, uint32_t)
DEFINE_DECIMATION(uint32_t, uint64_t)

// Constant strides let the compiler vectorize a fill and a reflection.
PC_INLINE void copy_values(char *dst, const char *src, ptrdiff_t size, pc_loop items, pc_loop rows) {
    const bool is_long_row = items.count >= MIN_INNER_COUNT && items.dst_stride == size;
    if (is_long_row && size <= 4 && items.src_stride == 2 * size && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__) {
        const int64_t last = items.count - 1; // nothing may follow it
        for (int64_t row = 0; row < rows.count; row++, dst += rows.dst_stride, src += rows.src_stride) {
            (size == 1 ? decimate_uint8_t : size == 2 ? decimate_uint16_t : decimate_uint32_t)(dst, src, last);
            memcpy(dst + last * size, src + 2 * last * size, size);
        }
    } else if (is_long_row && !items.src_stride) {
        copy_rows(dst, src, size, size, (pc_loop){items.count, size, 0}, rows);
    } else if (is_long_row && items.src_stride == -size) {
        copy_rows(dst, src, size, size, (pc_loop){items.count, size, -size}, rows);
    } else if (items.count < rows.count && items.count < MIN_INNER_COUNT)
        copy_rows(dst, src, size, size, rows, items);
    else
        copy_rows(dst, src, size, size, items, rows);
}

// For an item of more than `part_size` bytes, and less than twice that.
PC_INLINE void copy_pixels(char *restrict dst, const char *restrict src, size_t size, size_t part_size, pc_loop items,
                           pc_loop rows) {
    if (rows.count == 1 && items.dst_stride == (ptrdiff_t)size && items.src_stride >= 2 * items.dst_stride) {
        // One wider move, whose excess the next item overwrites.
#pragma GCC unroll 4
        for (; items.count > 1; items.count--, dst += size, src += items.src_stride)
            memcpy(dst, src, 2 * part_size);
    }
    copy_rows(dst, src, size, part_size, items, rows);
}

void pc_copy_items(char *dst, const char *src, size_t item_bytes, pc_loop items, pc_loop rows) {
    if (item_bytes == 1)
        copy_values(dst, src, 1, items, rows);
    else if (item_bytes == 2)
        copy_values(dst, src, 2, items, rows);
    else if (item_bytes == 4)
        copy_values(dst, src, 4, items, rows);
    else if (item_bytes == 8)
        copy_values(dst, src, 8, items, rows);
    else if (item_bytes < 4)
        copy_pixels(dst, src, item_bytes, 2, items, rows);
    else if (item_bytes < 8)
        copy_pixels(dst, src, item_bytes, 4, items, rows);
    else if (item_bytes < 16)
        copy_pixels(dst, src, item_bytes, 8, items, rows);
    else if (item_bytes < 32)
        copy_pixels(dst, src, item_bytes, 16, items, rows);
    else
        copy_rows(dst, src, item_bytes, item_bytes, items, rows);
}

void pc_copy_tensor(const pyconv_tensor *dst, const pyconv_tensor *src) {
    const int item_size = pc_get_item_size(src->type);
    pc_loop loops[PC_RANK];
    for (int axis = 0; axis < PC_RANK; axis++)
        loops[axis] = (pc_loop){dst->shape[axis], dst->strides[axis], src->strides[axis]};
    pc_simplify_loops(loops);
    const bool has_runs = !src->swapped && loops[0].dst_stride == item_size && loops[0].src_stride == item_size;
    const size_t item_bytes = has_runs ? loops[0].count * item_size : item_size;
    PC_FOR_OUTER_LOOPS (loops, has_runs + 2, dst_offset, src_offset) {
        char *dst_start = (char *)dst->data + dst_offset;
        const char *src_start = (const char *)src->data + src_offset;
        if (!src->swapped)
            pc_copy_items(dst_start, src_start, item_bytes, loops[has_runs], loops[has_runs + 1]);
        for (int byte = 0; src->swapped && byte < item_size; byte++)
            pc_copy_items(dst_start + byte, src_start + item_size - 1 - byte, 1, loops[0], loops[1]);
    }
}
