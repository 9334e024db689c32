from anabranch.planning.kernel.bounds cimport Bounds
from anabranch.planning.kernel.memory cimport Buckets
from anabranch.planning.kernel.propagator cimport Propagator


cdef class Symmetry(Propagator):
    cdef int* symmetric
    cdef int* order
    cdef Buckets uses

    cdef void notice(self, int variable) noexcept nogil
    cdef bint enforce(self, int constraint) noexcept nogil
    cdef void explain(self, int constraint) noexcept nogil
