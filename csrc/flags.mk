# How the C is compiled. setup.py reads this file too, so it holds only lines of the form `NAME = words`.

# Contraction is off so that the source alone says how a sum rounds, whichever register tile computes it.
FLAGS = -std=gnu11 -O2 -fvisibility=hidden -ffp-contract=off -fno-math-errno -fno-wrapv
# Some Pythons build extensions with frame pointers, and the kernels need that register.
FLAGS_kernels = -O3 -fomit-frame-pointer
FLAGS_kernels/filter = -O2 -fomit-frame-pointer
# Its copies need the vectorizer.
FLAGS_ops/filter = -O3

# These directories are compiled once.
SHARED_DIRECTORIES = api runtime tensor ops/filter

# Each accumulator type builds only the operators that it offers. A vector type is compiled for every instruction set,
# and a scalar type for `portable` alone.
VECTOR_TYPES = FLOAT32 FLOAT64 INT16 UINT16 INT8 UINT8
SCALAR_TYPES = INT64 UINT64 LONG_DOUBLE
DIRECTORIES_FLOAT32 = kernels kernels/filter ops ops/common ops/conv ops/winograd ops/conv_backward ops/pool ops/elementwise ops/normalization ops/resize
DIRECTORIES_FLOAT64 = kernels kernels/filter ops ops/common ops/conv ops/winograd ops/conv_backward ops/pool ops/elementwise ops/normalization ops/resize ops/ordered_sum
DIRECTORIES_INT16 = kernels/filter
DIRECTORIES_UINT16 = kernels/filter
DIRECTORIES_INT8 = kernels/filter
DIRECTORIES_UINT8 = kernels/filter
DIRECTORIES_INT64 = kernels/filter ops/pool/scalar
DIRECTORIES_UINT64 = kernels/filter ops/pool/scalar
DIRECTORIES_LONG_DOUBLE = kernels/filter ops/pool/scalar

# Every machine also gets `portable`. Only these units get -m flags, so the rest runs on any CPU.
ISAS_x86_64 = avx512 avx2
ISAS_aarch64 = neon
ISAS_arm64 = neon
# Few CPUs need the portable kernels, so they give up some speed to keep the wheel small.
FLAGS_portable = -O2
FLAGS_avx2 = -mavx2 -mfma
FLAGS_avx512 = -mavx2 -mfma -mavx512f -mavx512dq -mavx512bw -mavx512vl -mprefer-vector-width=512
