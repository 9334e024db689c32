cdef class Memory:
    cdef list _kept
    cdef void* _blocks[128]
    cdef int _count

    cdef void* _own(self, void* block) except NULL
    cdef int* ints(self, Py_ssize_t count) except NULL
    cdef int* unset_ints(self, Py_ssize_t count) except NULL
    cdef unsigned long long* words(self, Py_ssize_t count) except NULL
    cdef double* doubles(self, Py_ssize_t count) except NULL
    cdef double* unset_doubles(self, Py_ssize_t count) except NULL
    cdef int* ints_of(self, object array) except NULL
    cdef double* doubles_of(self, object array) except NULL


cdef class Buckets:
    cdef int* start
    cdef int* items

    cdef void fill(self, int* keys, int count, int buckets) noexcept nogil
