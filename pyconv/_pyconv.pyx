# cython: language_level=3, boundscheck=False, wraparound=False, auto_pickle=False
"""The binding of pyconv.h. It describes arrays as tensors, releases the GIL and maps statuses to exceptions.

Arguments are validated in pyconv._planning.
"""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t, intptr_t, uintptr_t

include "_binding/function_table.pxi"
from pyconv.capi cimport *

import numpy as np

cnp.import_array()

include "_binding/status.pxi"
include "_binding/arrays.pxi"
include "_binding/tensor_descriptor.pxi"
include "_binding/windows.pxi"
include "_binding/isa.pxi"
include "_binding/thread_count.pxi"
include "_binding/signals.pxi"
include "_binding/call_key.pxi"
include "_binding/plan_cache.pxi"
include "_binding/size_class_cache.pxi"
include "_binding/rank_cache.pxi"
include "_binding/activation.pxi"
include "_binding/conv_plan.pxi"
include "_binding/bound_calls.pxi"
include "_binding/pool_plan.pxi"
include "_binding/filter_plan.pxi"
include "_binding/array_operators.pxi"
include "_binding/batch_norm.pxi"
include "_binding/kernel_analysis.pxi"
include "_binding/ordered_sum_plan.pxi"
include "_binding/indexed_sum_plan.pxi"
include "_binding/polyphase.pxi"
include "_binding/torch_kernel.pxi"
include "_binding/xla_handler.pxi"
include "_binding/diagnostics.pxi"
