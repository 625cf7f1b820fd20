"""Spaces a webhook's requests by the receiver's known limit, its 429 responses and `Retry-After`."""

import asyncio
import re
import time
from datetime import UTC
from email.utils import parsedate_to_datetime

MAX_RETRY_AFTER_SECONDS = 3600.0
# Each 429 doubles the interval between requests, within these bounds, and each success shortens it.
MIN_THROTTLED_INTERVAL_SECONDS, MAX_INTERVAL_SECONDS = 0.25, 2.0
INTERVAL_DECAY = 0.95


class RequestPacer:
    def __init__(self, min_interval: float) -> None:
        self._min_interval = self._interval = min_interval
        self._next_request_at = 0.0

    async def wait_for_turn(self) -> None:
        await asyncio.sleep(max(0.0, self._next_request_at - time.monotonic()))

    def record_response(self, *, is_throttled: bool, retry_after: float) -> None:
        if is_throttled:
            self._interval = min(
                max(2 * self._interval, MIN_THROTTLED_INTERVAL_SECONDS), MAX_INTERVAL_SECONDS
            )
        else:
            self._interval = max(INTERVAL_DECAY * self._interval, self._min_interval)
        self._next_request_at = time.monotonic() + max(self._interval, retry_after)


def parse_retry_after(header: str, now: float) -> float:
    """Return the seconds to wait, from a number of seconds or an HTTP date. An invalid `header` gives 0."""
    if re.fullmatch(r"[0-9]+(?:\.[0-9]+)?", header):
        seconds = float(header)
    else:
        try:
            date = parsedate_to_datetime(header)
        except ValueError, OverflowError:
            return 0.0
        seconds = date.replace(tzinfo=date.tzinfo or UTC).timestamp() - now
    return min(max(seconds, 0.0), MAX_RETRY_AFTER_SECONDS)
