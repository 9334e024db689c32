"""The compiled search: is there a placement that sustains a given input rate?

Every fact has one form: *at least k units of group g lie in region s*. A group is an operator, or
several that `local` streams tie together. A region is a set of nodes; region `2 * v` is node `v`
alone, and `s ^ 1` is everything outside `s`. The variable `g * regions + s` counts those units, so
an upper bound on a count is a lower bound on `variable ^ 1`, and bounds only ever rise.

Rules tighten bounds and explain violations. The search learns a nogood from each violation.

Each module is Python that Cython compiles, with its C types in the `.pxd` file beside it. The hot
methods are `nogil`, so the compiler refuses any Python object in them.
"""
