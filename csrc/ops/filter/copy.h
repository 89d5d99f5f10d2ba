// Copies without conversion: padding, the phases of a stride, and strided tensors of any type.
#pragma once

#include "tensor/loop_nest.h"

// Copies `items.count` items of `item_bytes` in each of `rows`. Strides are in bytes.
void pc_copy_items(char *dst, const char *src, size_t item_bytes, pc_loop items, pc_loop rows);

// They have the same shape and type. `src` may be byte-swapped.
void pc_copy_tensor(const pyconv_tensor *dst, const pyconv_tensor *src);
