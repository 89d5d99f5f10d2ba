// kernels/ and ops/ are compiled once for each target: an instruction set (PC_ISA) and an accumulator type (PC_TYPE).
#pragma once

#include "tensor/dtype.h"

#define PC_TEXT_(text) #text
#define PC_TEXT(text) PC_TEXT_(text)
#define PC_JOIN_(a, b) a##b
#define PC_JOIN(a, b) PC_JOIN_(a, b)

// Ends a declaration, and gives its symbol a different name for each target.
#define PC_PER_TARGET(name) __asm__(PC_TARGET_SYMBOL(name, PC_TYPE))
#define PC_TARGET_SYMBOL(name, type) PC_TEXT(__USER_LABEL_PREFIX__) #name "_" PC_TEXT(PC_ISA) "_" PC_TEXT(type)

#define PC_IS_avx512 1
#define PC_IS_avx2 2
#define PC_IS_neon 3
#define PC_IS_portable 4
#define PC_TARGET_IS(isa) (PC_JOIN(PC_IS_, PC_ISA) == PC_IS_##isa)

// The accumulator type. Tensors of any other storage type are converted as they are packed and written back.
typedef PC_JOIN(pc_storage_, PC_TYPE) real;
#define PC_REAL PC_JOIN(PYCONV_, PC_TYPE)

// The lane width, for the types that have vector kernels.
#define PC_BITS_FLOAT32 32
#define PC_BITS_FLOAT64 64
#define PC_BITS_INT16 16
#define PC_BITS_UINT16 16
#define PC_BITS_INT8 8
#define PC_BITS_UINT8 8
#define PC_BITS PC_JOIN(PC_BITS_, PC_TYPE)

// Types without arithmetic have only maxima and minima.
#define PC_FIXED_POINT_INT16 1
#if PC_BITS >= 32
#define PC_IS_FLOAT 1
#else
#define PC_IS_FLOAT 0
#endif
#if PC_JOIN(PC_FIXED_POINT_, PC_TYPE)
#define PC_IS_FIXED_POINT 1
#else
#define PC_IS_FIXED_POINT 0
#endif
#define PC_HAS_ARITHMETIC (PC_IS_FLOAT || PC_IS_FIXED_POINT)
