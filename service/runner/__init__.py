"""The asyncio side of a worker: polling, routing, checkpoints, delivery and shutdown."""

from .statistics import RunStatistics
from .worker import Worker

__all__ = ["RunStatistics", "Worker"]
