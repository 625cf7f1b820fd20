"""Allocation of the slots in a row of values."""

from dataclasses import dataclass, field

MAX_SLOTS = 4096


@dataclass
class SlotAllocator:
    width: int = 0
    freed: list[int] = field(default_factory=list)  # Their readers have yet to clear them.
    reusable: list[int] = field(default_factory=list)

    def allocate_slots(self, count: int) -> int | None:
        """Return the first of `count` consecutive slots, or None if they would exceed MAX_SLOTS."""
        if count == 1 and self.reusable:
            return self.reusable.pop(0)
        if self.width + count > MAX_SLOTS:
            return None
        self.width += count
        return self.width - count

    def recycle_freed_slots(self) -> None:
        self.reusable, self.freed = sorted(self.reusable + self.freed), []
