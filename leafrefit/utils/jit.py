"""Compiles kernels with numba. They release the GIL, and are cached on disk."""

import itertools
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from types import FunctionType
from typing import Any, cast

import numba

from .validation import Array

# Whether numba is the tested version, on which two private options halve the compilation time.
_IS_TESTED_NUMBA = numba.__version__.startswith("0.68.")
_COMPILES_LOOPS = ContextVar("compiles_loops", default=True)
_USE_COUNTER = itertools.count()


def kernel[Function: Callable[..., object]](function: Function, inline: str = "never") -> Function:
    """Compile `function` in nopython mode. `inline` is numba's option of that name."""
    # numba invalidates its cache only when the kernel's own file changes, so the cache key
    # (`__qualname__`) includes a checksum of each callee's source file.
    for callee in map(function.__globals__.get, function.__code__.co_names):
        if isinstance(source := getattr(callee, "py_func", callee), FunctionType):
            spec = source.__globals__["__spec__"]  # Its loader also reads from a zip archive.
            source_bytes = spec.loader.get_data(spec.origin) + source.__qualname__.encode()
            function.__qualname__ += f"_{zlib.crc32(source_bytes):x}"
    options = {"nogil": True, "error_model": "numpy", "inline": inline}
    if _IS_TESTED_NUMBA:  # Kernels allocate nothing, so they need no reference counts.
        options |= {"no_cfunc_wrapper": True, "_nrt": False}
    compiled = numba.njit(**options)(function)
    with suppress(RuntimeError):  # numba may find no writable directory for its cache.
        compiled.enable_caching()
    return cast(Function, compiled)


def inlined[Function: Callable[..., object]](function: Function) -> Function:
    """Compile a kernel that only calls others. Inlining avoids optimising its callees again."""
    return kernel(function, "always")


def get_python_function[Function: Callable[..., object]](compiled: Function) -> Function:
    """Return the uncompiled function of a kernel, which can call Python objects."""
    return cast(Function, cast(Any, compiled).py_func)


@contextmanager
def interpret_loops_on_first_use() -> Iterator[None]:
    """Make `compiles_loops` False during the first such block of a process.

    A kernel that loops over other kernels takes seconds to compile, and saves microseconds per
    tree. So a process that refits once, as a scheduled job does, runs those loops in Python.
    """
    with _COMPILES_LOOPS.set(next(_USE_COUNTER) > 0):
        yield


def compiles_loops() -> bool:
    return _COMPILES_LOOPS.get()


def view_read_only(array: Array) -> Array:
    """Return a read-only view, so that numba compiles one signature for any writability."""
    view = array.view()
    view.flags.writeable = False
    return view
