"""Single-precision SIMD values for kernels: a vector of eight lanes, and a tile of four such rows.

LLVM vectorises loops over arrays, but keeps their accumulators in memory. With these intrinsics, they stay
in registers, and a tile hides the latency of their sums. Operands broadcast as in NumPy: a number to a
vector, and a vector to a tile. An offset counts elements from the start of a C-contiguous array and is not
bounds-checked. Each operation rounds in one way, so every compilation gives the same bits.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from .arrays import IntArray
from .jit import inline_kernel

LANE_COUNT, TILE_ROWS = 8, 4
TILE_SIZE = TILE_ROWS * LANE_COUNT
RANK_COUNT = 13  # The vectors in a ranking.

TileRows = tuple[int, int, int, int]
FIRST_ROWS = 0, 1, 2, 3

_TILE_ROWS = types.UniTuple(types.intp, TILE_ROWS)
_INT32 = ir.IntType(32)
_define_intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic
_BaseType: Any = types.Type
_BaseModel: Any = models.PrimitiveModel


class _VectorType(_BaseType):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"float32x{width}")


class _VectorModel(_BaseModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, ir.VectorType(ir.FloatType(), numba_type.width))


register_model(_VectorType)(_VectorModel)
_VECTOR, _TILE = _VectorType(LANE_COUNT), _VectorType(TILE_SIZE)
_RANKING = types.UniTuple(_VECTOR, RANK_COUNT)


def _shuffle(builder: Any, first: Any, indices: Any, second: Any = None) -> Any:
    mask = ir.VectorType(_INT32, len(indices))(list(indices))
    return builder.shuffle_vector(first, first if second is None else second, mask)


def _repeat_scalar(builder: Any, value: Any, width: int) -> Any:
    vector = builder.insert_element(ir.VectorType(value.type, 1)(ir.Undefined), value, _INT32(0))
    return _shuffle(builder, vector, [0] * width)


def _split_rows(builder: Any, value: Any) -> list[Any]:
    starts = range(0, value.type.count, LANE_COUNT)
    return [_shuffle(builder, value, range(start, start + LANE_COUNT)) for start in starts]


def _to_bits(builder: Any, value: Any) -> Any:
    return builder.bitcast(value, ir.VectorType(_INT32, value.type.count))


def _call_llvm(builder: Any, name: str, *values: Any) -> Any:
    vector_type = values[0].type
    suffix = f"v{vector_type.count}{'i32' if vector_type.element == _INT32 else 'f32'}"
    function_type = ir.FunctionType(vector_type, [vector_type] * len(values))
    declare: Any = cgutils.get_or_insert_function
    return builder.call(declare(builder.module, function_type, f"llvm.{name}.{suffix}"), values)


def _call_on_bits(builder: Any, name: str, left: Any, right: Any) -> Any:
    result = _call_llvm(builder, name, _to_bits(builder, left), _to_bits(builder, right))
    return builder.bitcast(result, left.type)


def _get_widest_type(*operands: Any) -> Any:
    vectors = [operand for operand in operands if isinstance(operand, _VectorType)]
    return max(vectors, key=lambda vector: vector.width, default=None)


def _lower_elementwise(build_instructions: Callable[..., Any]) -> Callable[..., Any]:
    """Return a code generator that passes the builder and its broadcast arguments to `build_instructions`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        width = signature.return_type.width
        operands = [
            _shuffle(builder, value, [index % kind.width for index in range(width)])
            if isinstance(kind, _VectorType)
            else _repeat_scalar(builder, context.cast(builder, value, kind, types.float32), width)
            for value, kind in zip(arguments, signature.args, strict=True)
        ]
        return build_instructions(builder, *operands)

    return generate_code


def _type_elementwise(build_instructions: Callable[..., Any], *operands: Any) -> Any:
    return _get_widest_type(*operands)(*operands), _lower_elementwise(build_instructions)


def _define_operator(function: Any, instruction: str) -> None:
    generate_code = _lower_elementwise(lambda builder, *operands: getattr(builder, instruction)(*operands))
    type_callable(function)(lambda _: lambda left, right: _get_widest_type(left, right))
    for operands in ((_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType)):
        lower_builtin(function, *operands)(generate_code)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _get_pointer(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    if array_type.dtype.bitwidth != 32 or array_type.layout != "C":
        raise TypeError(f"expected a C-contiguous array of 32-bit elements, not {array_type}")
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])


def _store(builder: Any, value: Any, pointer: Any) -> None:
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=4)


def _define_load(vector_type: Any) -> Callable[..., Any]:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        llvm_type = context.get_value_type(vector_type)
        pointer = _get_pointer(context, builder, signature.args[0], *arguments)
        return builder.load(builder.bitcast(pointer, llvm_type.as_pointer()), align=4, typ=llvm_type)

    return _define_intrinsic(lambda _, array, offset: (vector_type(array, types.intp), generate_code))


def _define_fill(vector_type: Any) -> Callable[..., Any]:
    generate_code = _lower_elementwise(lambda _, value: value)
    return _define_intrinsic(lambda _, value: (vector_type(value), generate_code))


load_vector, load_tile = _define_load(_VECTOR), _define_load(_TILE)
fill_vector, fill_tile = _define_fill(_VECTOR), _define_fill(_TILE)


@_define_intrinsic
def store_vector(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Store a vector or a tile. An array of integers gets its bits."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _store(builder, arguments[2], _get_pointer(context, builder, array, *arguments[:2]))

    return types.void(array, types.intp, vector), generate_code


def _get_row_pointers(
    context: Any, builder: Any, matrix_type: Any, matrix: Any, rows: Any, column: Any
) -> Any:
    width = builder.extract_value(context.make_array(matrix_type)(context, builder, matrix).shape, 1)
    for index in range(TILE_ROWS):
        start = builder.mul(builder.extract_value(rows, index), width)
        yield _get_pointer(context, builder, matrix_type, matrix, builder.add(start, column))


@inline_kernel
def get_tile_rows(start: int, row_count: int) -> TileRows:
    """Return the indices from `start`. The last of `row_count` stands in for those past it."""
    last = row_count - 1
    return start, min(start + 1, last), min(start + 2, last), min(start + 3, last)


@inline_kernel
def take_tile_rows(rows: IntArray, start: int, row_count: int) -> TileRows:
    first, second, third, fourth = get_tile_rows(start, row_count)
    return rows[np.uint64(first)], rows[np.uint64(second)], rows[np.uint64(third)], rows[np.uint64(fourth)]


@_define_intrinsic
def load_column(_: Any, matrix: Any, rows: Any, column: Any) -> Any:
    """Return a tile in which every lane of row `i` is `matrix[rows[i], column]`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = ir.VectorType(ir.FloatType(), 1)(ir.Undefined)
        parts = [
            _shuffle(
                builder, builder.insert_element(values, builder.load(pointer), _INT32(0)), [0] * LANE_COUNT
            )
            for pointer in _get_row_pointers(context, builder, matrix, *arguments)
        ]
        while len(parts) > 1:
            indices = range(2 * parts[0].type.count)
            parts = [
                _shuffle(builder, parts[index], indices, parts[index + 1])
                for index in range(0, len(parts), 2)
            ]
        return parts[0]

    return _TILE(matrix, _TILE_ROWS, types.intp), generate_code


@_define_intrinsic
def store_rows(_: Any, matrix: Any, rows: Any, column: Any, tile: Any) -> Any:
    """Store row `i` of `tile` at `matrix[rows[i], column]`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointers = _get_row_pointers(context, builder, matrix, *arguments[:3])
        for vector, pointer in zip(_split_rows(builder, arguments[3]), pointers, strict=True):
            _store(builder, vector, pointer)

    return types.void(matrix, _TILE_ROWS, types.intp, _TILE), generate_code


@_define_intrinsic
def multiply_add(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """Return `left * right + addend`, rounded once."""
    return _type_elementwise(
        lambda builder, *values: _call_llvm(builder, "fma", *values), left, right, addend
    )


@_define_intrinsic
def compute_roots(_: Any, values: Any) -> Any:
    return _type_elementwise(lambda builder, vector: _call_llvm(builder, "sqrt", vector), values)


@_define_intrinsic
def select_minimum(_: Any, left: Any, right: Any) -> Any:
    """Compare non-negative values by their bits, so that NaN is the largest."""
    return _type_elementwise(lambda builder, *values: _call_on_bits(builder, "umin", *values), left, right)


@_define_intrinsic
def select_at_most(_: Any, value: Any, limit: Any, if_true: Any, if_false: Any) -> Any:
    def build_instructions(builder: Any, left: Any, right: Any, *choices: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<=", left, right), *choices)

    return _type_elementwise(build_instructions, value, limit, if_true, if_false)


def _define_tagging(get_step: Callable[[int], int]) -> Callable[..., Any]:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        tile, mask, first = arguments
        steps = ir.VectorType(_INT32, TILE_SIZE)([get_step(index) for index in range(TILE_SIZE)])
        kept = builder.and_(_to_bits(builder, tile), _repeat_scalar(builder, builder.not_(mask), TILE_SIZE))
        tags = builder.add(_repeat_scalar(builder, first, TILE_SIZE), steps)
        return builder.bitcast(builder.or_(kept, tags), tile.type)

    return _define_intrinsic(
        lambda _, tile, mask, first: (_TILE(_TILE, types.int32, types.int32), generate_code)
    )


# These replace the bits `mask` of a tile with an index from `first`, so that a minimum names its source.
tag_lanes = _define_tagging(lambda index: index % LANE_COUNT)
tag_rows = _define_tagging(lambda index: index // LANE_COUNT)


def _reduce_lanes(builder: Any, value: Any, combine: Callable[[Any, Any], Any]) -> Any:
    for distance in (4, 2, 1):
        value = combine(
            value, _shuffle(builder, value, [index ^ distance for index in range(value.type.count)])
        )
    return value


@_define_intrinsic
def sum_lanes(_: Any, tile: Any) -> Any:
    """Return each row's sum in all of its lanes."""
    return _type_elementwise(lambda builder, value: _reduce_lanes(builder, value, builder.fadd), tile)


@_define_intrinsic
def minimize_lanes(_: Any, tile: Any) -> Any:
    """Return each row's minimum in all of its lanes, in the order of `select_minimum`."""

    def build_instructions(builder: Any, value: Any) -> Any:
        return _reduce_lanes(builder, value, lambda *pair: _call_on_bits(builder, "umin", *pair))

    return _type_elementwise(build_instructions, tile)


@_define_intrinsic
def sum_vector(_: Any, vector: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.extract_element(_reduce_lanes(builder, arguments[0], builder.fadd), _INT32(0))

    return types.float32(_VECTOR), generate_code


@_define_intrinsic
def add_products(_: Any, left: Any, right: Any, total: Any) -> Any:
    """Return the vector `total` plus the product of each row of the tiles `left` and `right`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = arguments[2]
        for pair in zip(_split_rows(builder, arguments[0]), _split_rows(builder, arguments[1]), strict=True):
            result = _call_llvm(builder, "fma", *pair, result)
        return result

    return _VECTOR(_TILE, _TILE, _VECTOR), generate_code


@_define_intrinsic
def fill_ranking(_: Any, vector: Any) -> Any:
    """Return a ranking: a tuple of vectors with the smallest values of each lane, in ascending order."""
    return _RANKING(_VECTOR), lambda context, builder, _, values: context.make_tuple(
        builder, _RANKING, [*values] * RANK_COUNT
    )


@_define_intrinsic
def insert_rows(_: Any, ranking: Any, tile: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        ranks = [builder.extract_value(arguments[0], rank) for rank in range(RANK_COUNT)]
        for vector in _split_rows(builder, arguments[1]):
            candidates = [vector, *(_call_on_bits(builder, "umax", rank, vector) for rank in ranks[:-1])]
            ranks = [_call_on_bits(builder, "umin", *pair) for pair in zip(ranks, candidates, strict=True)]
        return context.make_tuple(builder, _RANKING, ranks)

    return _RANKING(_RANKING, _TILE), generate_code
