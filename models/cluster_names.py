"""The names that a user gives to clusters. A name follows its id through merges."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from .persistence import State, read_state
lazy from .registry import IdRegistry

MAX_NAME_LENGTH = 100
_FORBIDDEN_CATEGORIES = frozenset({"Cc", "Cs", "Zl", "Zp"})  # Controls, surrogates and line breaks.
_BIDIRECTIONAL_CONTROLS = frozenset({"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"})


def validate_name(text: str | None) -> str | None:
    """Return `text` without surrounding spaces, or None if it is blank. Raises ValueError."""
    name = (text or "").strip()
    if len(name) > MAX_NAME_LENGTH:
        raise ValueError(f"a cluster's name has at most {MAX_NAME_LENGTH} characters, not {len(name):,}")
    for character in name:
        if (
            unicodedata.category(character) in _FORBIDDEN_CATEGORIES
            or unicodedata.bidirectional(character) in _BIDIRECTIONAL_CONTROLS
        ):
            raise ValueError(f"a cluster's name cannot contain the control character {character!a}")
    return name or None


@dataclass
class ClusterNames:
    """`assigned` are the names as they were given. `successors` maps merged ids to the live ones.

    A cluster with no name of its own has that of the first of `successors` that was merged into it.
    """

    assigned: Mapping[int, str] = field(default_factory=dict)
    successors: Mapping[int, int] = field(default_factory=dict)

    def resolve_names(self) -> dict[int, str]:
        """Return the name of every id that has one, whether its own or inherited."""
        names = dict(self.assigned)
        for cluster, successor in self.successors.items():
            if cluster in self.assigned:
                names.setdefault(successor, self.assigned[cluster])
        return names

    def set_name(self, cluster: int, name: str | None) -> None:
        """None also removes the names that `cluster` would inherit."""
        if name is None:
            self.assigned = {
                other: text
                for other, text in self.assigned.items()
                if self.successors.get(other, other) != cluster
            }
        else:
            self.assigned = {**self.assigned, cluster: name}

    def follow_merges(self, registry: IdRegistry) -> None:
        """Update `successors`, which outlast the bounded history of `registry`."""
        previous = {cluster: cluster for cluster in self.assigned if cluster not in self.successors}
        previous |= {cluster: item for cluster, item in self.successors.items() if cluster in self.assigned}
        current = {
            cluster: registry.resolve(cluster if cluster in registry.origins else successor)
            for cluster, successor in previous.items()
        }
        # Names that have just moved go last, so that the survivor keeps the one that it had.
        order = sorted(current, key=lambda cluster: current[cluster] != previous[cluster])
        self.successors = {cluster: current[cluster] for cluster in order if current[cluster] != cluster}

    def to_state(self) -> State:
        return {"assigned": sorted(self.assigned.items()), "successors": list(self.successors.items())}

    @classmethod
    def from_state(cls, state: State) -> Self:
        with read_state(state, "cluster names") as stored:
            return cls(dict(stored["assigned"]), dict(stored["successors"]))
