# Maps pyconv_status to exceptions.

cdef int check_status(pyconv_status status) except -1:
    if status == PYCONV_NO_MEMORY:
        raise MemoryError("pyconv could not allocate scratch memory")
    if status == PYCONV_UNSUPPORTED:
        if forced_methods := get_forced_methods():
            raise ValueError(f"the forced methods {forced_methods} do not support this call")
        raise NotImplementedError
    if status != PYCONV_OK:
        raise ValueError("the array shapes or dtypes do not match the plan, or the element count is not addressable")
    return 0
