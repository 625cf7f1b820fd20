"""Many messages in one byte buffer, and the primitives of the kernels that read and write such buffers."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, Self, overload

import numpy as np
from numpy.typing import NDArray

from ....models.arrays import IntArray
from ....models.jit import compile_kernel

ByteArray = NDArray[np.uint8]

TAB, LF, CR, SPACE, QUOTE, BACKSLASH, COMMA, COLON = b'\t\n\r "\\,:'
OPEN_BRACE, CLOSE_BRACE, OPEN_BRACKET, CLOSE_BRACKET = b"{}[]"
ZERO, NINE, POINT, MINUS, PLUS, SMALL_E, CAPITAL_E = b"09.-+eE"

as_unsigned: Callable[[Any], Any] = np.uint64  # numba omits the negative-index check for unsigned indices.
as_signed: Callable[[Any], int] = np.int64  # type: ignore[assignment]


def byte_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a kernel that allocates nothing, without the reference counting that would dominate it."""
    return compile_kernel(function, _nrt=False)


def inline_byte_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that is inlined into byte kernels. Python code must not call it."""
    return compile_kernel(function, inner=True, _nrt=False, forceinline=True)


@inline_byte_kernel
def copy_bytes(source: ByteArray, read_offset: int, end: int, target: ByteArray, write_offset: int) -> int:
    """Copy `source[read_offset:end]` to `target` at `write_offset`. Return the next write offset."""
    while read_offset < end:
        target[as_unsigned(write_offset)] = source[as_unsigned(read_offset)]
        read_offset, write_offset = read_offset + 1, write_offset + 1
    return write_offset


@byte_kernel
def _gather_messages(data: ByteArray, starts: IntArray, ends: IntArray, output: ByteArray) -> None:
    write_offset = 0
    for row in range(len(starts)):
        source, target = data[starts[row] : ends[row] + 1], output[write_offset:]
        for index in range(len(source)):  # Unlike the loop of `copy_bytes`, this one vectorizes.
            target[index] = source[index]
        write_offset += len(source)


class MessageBuffer(Sequence[bytes]):
    """Message i is `data[starts[i]:ends[i]]`, followed by a newline. It is copied only when accessed."""

    def __init__(self, data: bytes, starts: IntArray, ends: IntArray) -> None:
        self.data, self.starts, self.ends = data, starts, ends

    @classmethod
    def from_messages(cls, messages: Sequence[bytes]) -> MessageBuffer:
        if isinstance(messages, MessageBuffer):
            return messages
        lengths = np.fromiter(map(len, messages), np.int64, len(messages))
        ends = np.cumsum(lengths + 1) - 1
        return cls(b"\n".join([*messages, b""]), ends - lengths, ends)

    @classmethod
    def from_line_ends(cls, data: bytes, ends: IntArray) -> Self:
        """`ends` are the offsets of consecutive newlines, from the first in `data`."""
        return cls(data, np.concatenate([[0], ends + 1])[:-1], ends)

    @classmethod
    def concatenate(cls, sequences: Sequence[Sequence[bytes]]) -> MessageBuffer:
        """Copy the messages into a new contiguous buffer."""
        buffers = [cls.from_messages(messages) for messages in sequences]
        lengths = np.concatenate([buffer.ends - buffer.starts + 1 for buffer in buffers])
        data = b"".join([buffer.to_contiguous() for buffer in buffers])
        return cls.from_line_ends(data, np.cumsum(lengths) - 1)

    def to_contiguous(self) -> memoryview:
        """Return the messages in order, each followed by a newline. Copies only if necessary."""
        starts, ends = self.starts, self.ends
        if len(starts) and (starts[1:] == ends[:-1] + 1).all():
            return memoryview(self.data)[starts[0] : ends[-1] + 1]
        output = np.empty(self.byte_count + len(self), np.uint8)
        _gather_messages(np.frombuffer(self.data, np.uint8), starts, ends, output)
        return output.data

    @cached_property
    def byte_count(self) -> int:
        return int((self.ends - self.starts).sum())

    def __len__(self) -> int:
        return len(self.starts)

    @overload
    def __getitem__(self, rows: int) -> bytes: ...

    @overload
    def __getitem__(self, rows: slice | IntArray) -> MessageBuffer: ...

    def __getitem__(self, rows: int | slice | IntArray) -> bytes | MessageBuffer:
        if isinstance(rows, slice | np.ndarray):
            starts, ends = np.ascontiguousarray(self.starts[rows]), np.ascontiguousarray(self.ends[rows])
            return MessageBuffer(self.data, starts, ends)
        return self.data[self.starts[rows] : self.ends[rows]]

    def __iter__(self) -> Iterator[bytes]:
        return map(self.data.__getitem__, map(slice, self.starts.tolist(), self.ends.tolist(), strict=True))
