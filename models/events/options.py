"""The options of an `EventModel` that are fixed once it has learned."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Self

from ..persistence import State, read_state
from .sample import MAX_STRATUM_ROWS


@dataclass(frozen=True)
class ModelOptions:
    seed: int = 0
    half_life: float | timedelta | None = None
    stratum_rows: int = MAX_STRATUM_ROWS  # Sampled events for each cluster's profile.
    is_compact: bool = False  # One of many models, so its clusterers remember fewer events.
    finds_types: bool = True  # False keeps all events in one type.
    keeps_examples: bool = True  # False keeps only the words of a sampled text.

    @property
    def half_life_length(self) -> float:
        """In events or in seconds, and 0 if there is none."""
        half_life = self.half_life
        return half_life.total_seconds() if isinstance(half_life, timedelta) else float(half_life or 0)

    @property
    def is_timed(self) -> bool:
        return isinstance(self.half_life, timedelta)

    def to_state(self) -> State:
        return {
            "seed": self.seed,
            "half_life": self.half_life_length,
            "timed": self.is_timed,
            "stratum_rows": self.stratum_rows,
            "is_compact": self.is_compact,
            "finds_types": self.finds_types,
            "keeps_examples": self.keeps_examples,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        with read_state(state, "model options") as stored:
            half_life = timedelta(seconds=stored["half_life"]) if stored["timed"] else stored["half_life"]
            flags = stored["is_compact"], stored["finds_types"], stored["keeps_examples"]
            return cls(stored["seed"], half_life or None, stored["stratum_rows"], *flags)
