// Converts between the accumulator type and each storage type, byte order and alignment. The compiler vectorises these
// loops.
#include "kernels/view.h"

enum { MAX_BUFFERED_VALUES = 2048 };

typedef union {
    float value;
    uint32_t bits;
} float_bits;

// The codecs that tensor/dtype.h names.
#define decode_cast(stored) (stored)
#define encode_cast(value) (value)
#define decode_boolean(stored) ((stored) != 0)
#define encode_boolean(value) (value)
#define decode_saturated(stored) (stored)
#define encode_saturated(value) round_saturated(value, sizeof dst_value, (__typeof__(dst_value))-1 < 1)

typedef union {
    real value;
    real_index bits;
} real_bits;

// Rounds to nearest in the range of an integer type of up to 2 bytes. NaN gives 0. The comparisons are on integers,
// since GCC would not vectorize those of floats.
PC_INLINE real_index round_saturated(real value, int size, bool is_signed) {
    const real_bits zero = {.value = PC_BITS == 32 ? 0x1.8p23 : 0x1.8p52}; // the last bit of a sum with it is worth 1
    const real_index min = zero.bits - (is_signed ? 1 << (8 * size - 1) : 0);
    const real_index max = min + (1 << 8 * size) - 1;
    real_index bits = (real_bits){.value = value + zero.value}.bits;
    bits = bits > min ? bits : min;
    bits = bits < max ? bits : max;
    return (bits - zero.bits) & -(real_index)(value == value);
}

PC_INLINE float decode_half(uint16_t half) {
    const uint32_t magnitude = (half & 0x7fffu) << 13;
    const uint32_t exponent = magnitude & 0x0f800000;
    const uint32_t normal = magnitude + (exponent == 0x0f800000 ? 224u << 23 : 112u << 23);
    const uint32_t subnormal = (float_bits){.value = (float_bits){.bits = normal + (1u << 23)}.value - 0x1p-14f}.bits;
    const uint32_t subnormal_mask = -!exponent;
    const uint32_t sign = (uint32_t)(half & 0x8000) << 16;
    return (float_bits){.bits = (subnormal & subnormal_mask) | (normal & ~subnormal_mask) | sign}.value;
}

// The value came from a half, so it needs no rounding.
PC_INLINE uint16_t encode_half(float value) {
    const uint32_t bits = (float_bits){.value = value}.bits;
    const uint32_t magnitude = bits & 0x7fffffff;
    const uint32_t subnormal = (float_bits){.value = (float_bits){.bits = magnitude}.value + 0.5f}.bits & 0x3ff;
    const uint32_t normal = (magnitude >> 13) - (magnitude >= 0x7f800000 ? 224 << 10 : 112 << 10);
    return (magnitude < 113u << 23 ? subnormal : normal) | (bits >> 16 & 0x8000);
}

// The row's strides are in bytes.
typedef void row_converter(char *restrict dst, const char *restrict src, pc_loop row);

#define CONVERT_ROW(dst_type, src_type, convert, dst_stride, src_stride)                                               \
    for (int64_t i = 0; i < row.count; i++) {                                                                          \
        src_type src_value;                                                                                            \
        memcpy(&src_value, src + i * (ptrdiff_t)(src_stride), sizeof src_value);                                       \
        const dst_type dst_value = convert(src_value);                                                                 \
        memcpy(dst + i * (ptrdiff_t)(dst_stride), &dst_value, sizeof dst_value);                                       \
    }
#define DEFINE_CONVERTER(name, dst_type, src_type, convert)                                                            \
    static void name(char *restrict dst, const char *restrict src, pc_loop row) {                                      \
        if (row.dst_stride == sizeof(dst_type) && row.src_stride == sizeof(src_type))                                  \
            CONVERT_ROW(dst_type, src_type, convert, sizeof(dst_type), sizeof(src_type))                               \
        else if (sizeof(src_type) <= 2 && row.dst_stride == sizeof(dst_type) && -row.src_stride == sizeof(src_type))   \
            CONVERT_ROW(dst_type, src_type, convert, sizeof(dst_type), -sizeof(src_type))                              \
        else                                                                                                           \
            CONVERT_ROW(dst_type, src_type, convert, row.dst_stride, row.src_stride)                                   \
    }
#define DEFINE(type, storage, kind, accumulator, codec)                                                                \
    DEFINE_CONVERTER(load_##type, real, storage, decode_##codec)                                                       \
    DEFINE_CONVERTER(store_##type, storage, real, encode_##codec)
#define ENTRY(type, storage, kind, accumulator, codec) [PYCONV_##type] = {.load = load_##type, .store = store_##type},

PC_EACH_DTYPE(DEFINE)
DEFINE_CONVERTER(store_index, int64_t, real_index, encode_cast)

static const struct {
    row_converter *load, *store;
} converters[PC_DTYPE_COUNT] = {PC_EACH_DTYPE(ENTRY)};

static void load_swapped_row(char *dst, const char *src, pc_loop row, pyconv_type type) {
    enum { BATCH_SIZE = 128 };
    char native_bytes[BATCH_SIZE * sizeof(long double)];
    const int item_size = pc_get_item_size(type);
    for (int64_t first = 0; first < row.count; first += BATCH_SIZE) {
        const int64_t count = pc_min(BATCH_SIZE, row.count - first);
        for (int64_t i = 0; i < count; i++)
            for (int byte = 0; byte < item_size; byte++)
                native_bytes[i * item_size + byte] = src[(first + i) * row.src_stride + item_size - 1 - byte];
        const pc_loop batch = {.count = count, .dst_stride = row.dst_stride, .src_stride = item_size};
        converters[type].load(dst + first * row.dst_stride, native_bytes, batch);
    }
}

static void convert_tensor(const pyconv_tensor *dst, const pyconv_tensor *src, row_converter *convert_row) {
    PC_ASSERT(!dst->swapped);
    pc_loop loops[PC_RANK];
    for (int axis = 0; axis < PC_RANK; axis++)
        loops[axis] =
            (pc_loop){.count = dst->shape[axis], .dst_stride = dst->strides[axis], .src_stride = src->strides[axis]};
    pc_simplify_loops(loops);
    if (loops[0].count < 8 && loops[1].count > loops[0].count) {
        const pc_loop short_loop = loops[0];
        loops[0] = loops[1];
        loops[1] = short_loop;
    }
    PC_FOR_OUTER_LOOPS (loops, 1, dst_offset, src_offset) {
        char *dst_row = (char *)dst->data + dst_offset;
        const char *src_row = (const char *)src->data + src_offset;
        if (src->swapped)
            load_swapped_row(dst_row, src_row, loops[0], src->type);
        else
            convert_row(dst_row, src_row, loops[0]);
    }
}

static void load_converting(const pc_view *dst, const pyconv_tensor *src) {
    const pyconv_tensor dst_tensor = pc_make_tensor(dst, src->shape);
    convert_tensor(&dst_tensor, src, converters[src->type].load);
}

// Halves the tensor until it fits a buffer, converts it there in its own layout, and then transposes it.
static void load_transposing(const pc_view *dst, const pyconv_tensor *src) {
    if (pc_count_elements(src->shape) > MAX_BUFFERED_VALUES) {
        // The conversion needs long runs of the source, and the transpose whole tiles.
        static const int preferred_shapes[2][PC_RANK] = {{1, 16, 1, 4, 64}, {1, 64, 1, 1, 32}};
        const int *preferred = preferred_shapes[pc_is_channels_last(src)];
        int axis = 0;
        for (int i = 1; i < PC_RANK; i++)
            if (src->shape[axis] == 1 || src->shape[i] * preferred[axis] > src->shape[axis] * preferred[i])
                axis = i;
        const int64_t size = src->shape[axis];
        const int64_t half = size > PC_LANES ? pc_round_to_vectors(size / 2) : size / 2;
        pyconv_tensor first_src = *src;
        pyconv_tensor second_src = *src;
        pc_narrow(&first_src, axis, 0, 1, half);
        pc_narrow(&second_src, axis, half, 1, size - half);
        pc_view second_dst = *dst;
        second_dst.data += half * dst->strides[axis];
        load_transposing(dst, &first_src);
        load_transposing(&second_dst, &second_src);
        return;
    }
    _Alignas(PC_CACHE_LINE) real values[MAX_BUFFERED_VALUES];
    const pc_view buffer = pc_is_channels_last(src) ? pc_make_interleaved_view(values, src->shape, src->shape[PC_C])
                                                    : pc_make_planar_view(values, src->shape, src->shape[PC_W]);
    load_converting(&buffer, src);
    pc_copy(dst, &buffer, src->shape);
}

void pc_load(const pc_view *dst, const pyconv_tensor *src) {
    if (pc_is_native(src)) {
        const pc_view src_view = pc_make_view(src);
        pc_copy(dst, &src_view, src->shape);
        return;
    }
    const pyconv_tensor dst_tensor = pc_make_tensor(dst, src->shape);
    if (pc_is_channels_last(&dst_tensor) == pc_is_channels_last(src))
        load_converting(dst, src);
    else
        load_transposing(dst, src);
}

void pc_store(const pyconv_tensor *dst, const pc_view *src) {
    if (pc_is_native(dst)) {
        const pc_view dst_view = pc_make_view(dst);
        pc_copy(&dst_view, src, dst->shape);
        return;
    }
    const pyconv_tensor src_tensor = pc_make_tensor(src, dst->shape);
    convert_tensor(dst, &src_tensor, converters[dst->type].store);
}

void pc_store_indices(const pyconv_tensor *dst, const pc_view *src) {
    PC_ASSERT(dst->type == PYCONV_INT64);
    const pyconv_tensor src_tensor = pc_make_tensor(src, dst->shape);
    convert_tensor(dst, &src_tensor, store_index);
}
