"""Engine-independent trees, target data, row routing and leaf solvers.

`leaf_updater` is the entry point: it calls `routing`, `solvers` and `shrinkage` for each tree.

The numba kernels in this package share these idioms:

- Indices are cast to unsigned integers. For a signed index numba emits a wraparound test for
  negative values, which prevents vectorisation. Both operands of a sum must then be unsigned,
  because numba does not keep the sum of a signed and an unsigned integer unsigned.
- `a if a < b else b` replaces `min(a, b)`, and likewise for `max`. numba compiles each built-in
  as a separate function per argument type, which adds compile time.
- `&` and `|` replace `and` and `or` on per-row data, where a branch would be unpredictable.
- An empty array represents an absent one (weights, margins). None would be a different type, and
  would compile the kernel a second time.
- Kernels allocate nothing and check no bounds. The caller passes output arrays and buffers.
- A kernel with a callback argument has two modes. Given None it runs compiled, and numba prunes
  the other branch. Given an object it runs in Python, through `get_python_function`.
"""
