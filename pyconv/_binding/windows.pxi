# Converts pyconv._planning.geometry.Window tuples to pyconv_window.

cdef enum:
    MAX_SPATIAL_RANK = 3


cdef int copy_windows(pyconv_window *destination, windows) except -1:
    """Fills all three spatial axes. The leading axes that `windows` omits get the identity window."""
    cdef Py_ssize_t first_axis = MAX_SPATIAL_RANK - len(windows)
    cdef Py_ssize_t axis
    for axis in range(MAX_SPATIAL_RANK):
        if axis < first_axis:
            destination[axis] = pyconv_window(kernel=1, stride=1, dilation=1, before=0, after=0)
        else:
            kernel, stride, dilation, before, after = windows[axis - first_axis]
            destination[axis] = pyconv_window(kernel=kernel, stride=stride, dilation=dilation, before=before, after=after)
    return 0
