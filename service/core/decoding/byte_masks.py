"""SIMD classification of 64 bytes at a time. Bit i of a mask describes the byte at `offset + i`."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .message_buffer import ByteArray, inline_byte_kernel

BLOCK_BYTES = 64

_BYTES, _WORD = ir.VectorType(ir.IntType(8), BLOCK_BYTES), ir.IntType(64)
_define_intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic


@_define_intrinsic
def match_range(_: Any, data: Any, offset: Any, low: Any, high: Any) -> Any:
    """Return the mask of the bytes from `low` to `high`. The block is not bounds-checked."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def broadcast(byte: Any) -> Any:
            vector = builder.insert_element(_BYTES(ir.Undefined), byte, ir.IntType(32)(0))
            return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), BLOCK_BYTES)(None))

        array, index, first, last = arguments
        pointer = builder.gep(context.make_array(signature.args[0])(context, builder, array).data, [index])
        block = builder.load(builder.bitcast(pointer, _BYTES.as_pointer()), align=1, typ=_BYTES)
        distances, width = builder.sub(block, broadcast(first)), broadcast(builder.sub(last, first))
        return builder.bitcast(builder.icmp_unsigned("<=", distances, width), ir.IntType(BLOCK_BYTES))

    return types.int64(data, types.intp, types.uint8, types.uint8), generate


@inline_byte_kernel
def match_byte(data: ByteArray, offset: int, byte: int) -> int:
    mask: int = match_range(data, offset, byte, byte)
    return mask


@_define_intrinsic
def load_word(_: Any, data: Any, offset: Any) -> Any:
    """Return the eight bytes from `offset` as one integer. They are not bounds-checked."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, index = arguments
        pointer = builder.gep(context.make_array(signature.args[0])(context, builder, array).data, [index])
        return builder.load(builder.bitcast(pointer, _WORD.as_pointer()), align=1, typ=_WORD)

    return types.int64(data, types.intp), generate


@_define_intrinsic
def find_first_bit(_: Any, mask: Any) -> Any:
    """Return the index of the lowest set bit, or 64."""
    return types.int64(types.int64), lambda _, builder, __, values: builder.cttz(*values, ir.IntType(1)(0))


@_define_intrinsic
def find_last_bit(_: Any, mask: Any) -> Any:
    """Return the index of the highest set bit, or -1."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.sub(ir.IntType(64)(63), builder.ctlz(*arguments, ir.IntType(1)(0)))

    return types.int64(types.int64), generate
