# Activations with their parameters.

cdef extern from "tensor/activation.h":
    ctypedef struct pc_activation:
        pyconv_activation kind
        double alpha, beta
        const void *slopes


cdef class ActivationDescriptor:
    """`kind` is a pyconv_activation. `slopes` has one axis, and replaces a leaky ReLU's `alpha` for each channel."""

    cdef readonly int kind
    cdef readonly double alpha, beta
    cdef readonly cnp.ndarray slopes
    cdef readonly bint precedes_residual

    def __cinit__(self, int kind, double alpha=0, double beta=0, *, cnp.ndarray slopes=None,
                  bint precedes_residual=False):
        self.kind = kind
        self.alpha = alpha
        self.beta = beta
        self.slopes = slopes
        self.precedes_residual = precedes_residual

    cpdef int check_channel_count(self, int64_t channel_count) except -1:
        if self.slopes is not None and self.slopes.size != channel_count:
            raise ValueError(f"activation has {self.slopes.size} slopes, expected one for each of the "
                             f"{channel_count} output channels")
        return 0


cdef ActivationDescriptor IDENTITY = ActivationDescriptor(PYCONV_IDENTITY)
