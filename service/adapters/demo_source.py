"""The generated stream of `drumlin demo` as a source."""

from collections.abc import AsyncIterator, Callable

from ..core.batch import Batch
from ..core.ports import Position, SourceStatus


class DemoSource:
    identity = "the demo"
    is_finite = False
    status = SourceStatus()

    def __init__(
        self, open_stream: Callable[[int], AsyncIterator[list[bytes]]], max_events: int | None
    ) -> None:
        """`open_stream` takes the offset of the first event."""
        self._open_stream = open_stream
        self._max_events = max_events
        self._offset = 0

    async def connect(self) -> None:
        pass

    async def seek(self, positions: dict[int, Position | None], *, resync: bool) -> None:
        self._offset = position["offset"] if (position := positions[0]) else 0
        self._stream = self._open_stream(self._offset)

    async def read(self, limit: int, timeout: float) -> Batch | None:
        remaining_count = None if self._max_events is None else self._max_events - self._offset
        if remaining_count is not None and remaining_count <= 0:
            return None
        batch = Batch.from_messages((await anext(self._stream))[:remaining_count], self._offset)
        self._offset += len(batch)
        return batch

    def get_positions(self) -> dict[int, Position]:
        return {0: {"offset": self._offset}}

    async def close(self) -> None:
        pass
