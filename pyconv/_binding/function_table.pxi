# Exports the function table as a capsule.

# This header must precede capi.pxd's, or pyconv_import.h would redirect this module's own calls through the table.
cdef extern from "function_table.h":
    ctypedef struct pyconv_function_table:
        pass

    const char *PYCONV_CAPSULE
    pyconv_function_table pc_function_table

from cpython.pycapsule cimport PyCapsule_New

function_table = PyCapsule_New(&pc_function_table, PYCONV_CAPSULE, NULL)
