"""C arrays that live as long as one search."""

from typing import Any

import cython
import numpy as np
from cython.cimports.libc.stdlib import calloc, free, malloc

# What mypy sees of `int*` and `double*`.
Ints = list[int]
Doubles = list[float]


class Memory:
    def __init__(self) -> None:
        self._kept: list[object] = []
        self._blocks: list[Any]
        self._count = 0

    def __dealloc__(self) -> None:
        for block in range(self._count):
            free(self._blocks[block])

    def _own(self, block: Any) -> Any:
        if not block or self._count == 128:
            free(block)
            raise MemoryError
        self._blocks[self._count] = block
        self._count += 1
        return block

    def ints(self, count: int) -> Ints:
        """An array of zeros."""
        return cython.cast(cython.p_int, self._own(calloc(count + 1, cython.sizeof(cython.int))))

    def unset_ints(self, count: int) -> Ints:
        """Pages that are never written cost nothing, so these may have a worst-case size."""
        return cython.cast(cython.p_int, self._own(malloc((count + 1) * cython.sizeof(cython.int))))

    def words(self, count: int) -> Ints:
        return cython.cast(cython.p_ulonglong, self._own(calloc(count + 1, 8)))

    def doubles(self, count: int) -> Doubles:
        return cython.cast(
            cython.p_double, self._own(calloc(count + 1, cython.sizeof(cython.double)))
        )

    def unset_doubles(self, count: int) -> Doubles:
        return cython.cast(
            cython.p_double, self._own(malloc((count + 1) * cython.sizeof(cython.double)))
        )

    @cython.boundscheck(False)
    def ints_of(self, array: Any) -> Ints:
        view = cython.declare(cython.int[::1], np.ascontiguousarray(array, np.intc).ravel())
        self._kept.append(view.base)
        return cython.address(view[0])

    @cython.boundscheck(False)
    def doubles_of(self, array: Any) -> Doubles:
        view = cython.declare(cython.double[::1], np.ascontiguousarray(array, np.double).ravel())
        self._kept.append(view.base)
        return cython.address(view[0])


class Buckets:
    """Items `0..count` grouped by key: bucket `b` is `items[start[b]:start[b + 1]]`."""

    @cython.locals(memory=Memory)
    def __init__(self, memory: Memory, count: int, buckets: int) -> None:
        self.start = memory.ints(buckets + 2)
        self.items = memory.ints(count)

    def fill(self, keys: Ints, count: int, buckets: int) -> None:
        for item in range(count):
            self.start[keys[item] + 2] += 1
        for bucket in range(buckets):
            self.start[bucket + 2] += self.start[bucket + 1]
        for item in range(count):
            self.items[self.start[keys[item] + 1]] = item
            self.start[keys[item] + 1] += 1
