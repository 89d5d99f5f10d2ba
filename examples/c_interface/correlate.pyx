# cython: language_level=3
"""An extension in Cython: the valid correlation of two float64 matrices."""

from pyconv.capi cimport *

import numpy as np

pyconv_import()


cdef pyconv_tensor make_tensor(const double[:, :] matrix) except *:
    return pyconv_tensor(
        data=<void *>&matrix[0, 0],
        type=PYCONV_FLOAT64,
        swapped=False,
        shape=[1, 1, 1, matrix.shape[0], matrix.shape[1]],
        strides=[0, 0, 0, matrix.strides[0], matrix.strides[1]],
    )


cdef int check_status(pyconv_status status) except -1:
    if status != PYCONV_OK:
        raise (MemoryError if status == PYCONV_NO_MEMORY else ValueError)(pyconv_status_text(status).decode())
    return 0


def correlate(const double[:, :] image, const double[:, :] kernel):
    cdef pyconv_tensor x = make_tensor(image)
    cdef pyconv_tensor weight = make_tensor(kernel)
    cdef pyconv_tensor y
    cdef pyconv_conv_options options
    for axis in range(3):
        options.windows[axis] = pyconv_window(kernel=weight.shape[2 + axis], stride=1, dilation=1, before=0, after=0)
    options.groups = 1
    options.padding_mode = PYCONV_ZEROS
    options.algorithm = PYCONV_AUTO
    options.type = PYCONV_FLOAT64
    options.channels_last = False
    options.cached = False

    cdef pyconv_conv *plan
    cdef pyconv_conv_info info
    cdef pyconv_runtime runtime = pyconv_current_runtime()
    check_status(pyconv_conv_create(&options, &x, &weight, &plan))
    try:
        check_status(pyconv_conv_describe(plan, &info))
        result = np.empty((info.output_shape[3], info.output_shape[4]))
        y = make_tensor(result)
        with nogil:
            status = pyconv_conv_run(plan, &x, &weight, NULL, NULL, &y, &runtime)
        check_status(status)
    finally:
        pyconv_conv_destroy(plan)
    return result


def thread_count():
    return pyconv_current_runtime().threads
