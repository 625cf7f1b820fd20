"""Decorators that compile functions ("kernels") with numba on their first call."""

from collections.abc import Callable
from typing import Any, cast

import numba

lazy from .kernel_cache import KernelCache  # Lazy, so that its source is not part of each kernel's hash.


def compile_kernel[Function: Callable[..., Any]](
    function: Function, *, inner: bool = False, **options: Any
) -> Function:
    """Apply `numba.njit` with `options`. An `inner` function gets no Python entry point and no cache."""
    options |= {"error_model": "numpy", "no_cfunc_wrapper": True, "no_cpython_wrapper": inner}
    # A function inherits the options that it does not set from its first caller.
    options = {"nogil": True, "fastmath": False, "_nrt": True} | options
    dispatcher: Any = numba.njit(**options)(function)
    if not inner:
        dispatcher._cache = KernelCache(function, options)
    return cast(Function, dispatcher)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile and cache on disk. Arithmetic follows IEEE 754 in order and in NaN handling."""
    return compile_kernel(function)


def inner_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile for calls from other kernels only, which takes less time. Python code must not call it."""
    return compile_kernel(function, inner=True)


def leaf_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """An `inner_kernel` without reference counting, which can cost more than a loop's own work.

    It must neither allocate nor return an array.
    """
    return compile_kernel(function, inner=True, _nrt=False)


def inline_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """A `leaf_kernel` for per-event loops. LLVM inlines it, which removes the cost of passing arrays."""
    return compile_kernel(function, inner=True, forceinline=True, _nrt=False)
