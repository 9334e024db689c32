from anabranch.planning.kernel.bounds cimport Bounds
from anabranch.planning.kernel.memory cimport Buckets
from anabranch.planning.kernel.propagator cimport Propagator


cdef class Counting(Propagator):
    cdef int* start
    cdef int* members
    cdef int* partition_of
    cdef Buckets uses

    cdef void notice(self, int variable) noexcept nogil
    cdef bint enforce(self, int constraint) noexcept nogil
    cdef void explain(self, int constraint) noexcept nogil
