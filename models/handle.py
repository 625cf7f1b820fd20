"""A reference to native values. Passing one to a kernel costs less than passing a single array."""

from collections.abc import Callable
from typing import Any

from numba import typeof, types
from numba.experimental import structref

_structref: Any = structref
_BaseType: Any = types.StructRef
_BaseProxy: Any = structref.StructRefProxy


class _HandleType(_BaseType):  # type: ignore[misc]
    pass


class Handle(_BaseProxy):  # type: ignore[misc]
    """Only a kernel may call `Handle(value)` or read `value`. Its arrays are shared, not copied."""


_structref.register(_HandleType)
_structref.define_proxy(Handle, _HandleType, ["value"])


def specialize_kernel(kernel: Any, *arguments: Any) -> Callable[..., Any]:
    """Return `kernel` for the types of `arguments`. It is faster to call, but does not check them."""
    return kernel.compile(tuple(map(typeof, arguments)))  # type: ignore[no-any-return]
