#include "tensor/dtype.h"

#define ENTRY(type, storage, type_kind, accumulator_type, codec)                                                       \
    [PYCONV_##type] = {.item_size = sizeof(storage), .kind = type_kind, .accumulator = PYCONV_##accumulator_type},

const pc_dtype pc_dtypes[PC_DTYPE_COUNT] = {PC_EACH_DTYPE(ENTRY)};
