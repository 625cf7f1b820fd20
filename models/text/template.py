"""One template: its constant words, its learned wildcards and the text between them."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from ..persistence import State, read_state
from .masking import MASK
from .words import WILDCARD, Shape, is_identifier, is_status_word

# Evidence that a position is variable is the sum of these over the distinct values seen in it.
WORD_EVIDENCE, IDENTIFIER_EVIDENCE, WILDCARD_EVIDENCE = 1, 2, 3

_UNIT = re.compile(rf"(?<={MASK}) [^\W\d_]+")
_MASK_RUN = re.compile(rf"{MASK}(?:[ ,:]*{MASK})+")


@dataclass(eq=False)
class Template:
    """A wildcard among `words` matches one word or none. Masks are in `gaps`, and are not matched."""

    id: int
    words: tuple[str, ...]
    gaps: tuple[str, ...]
    count: int = 0
    last_event: int = 0

    @property
    def text(self) -> str:
        parts = (gap + word for gap, word in zip(self.gaps, (*self.words, ""), strict=True))
        return _MASK_RUN.sub(MASK, "".join(parts).replace(WILDCARD, MASK)).replace(MASK, WILDCARD)

    @cached_property
    def tokens(self) -> tuple[str, ...]:
        """The words, with a mask for each gap that has one. Templates are aligned by these."""
        return tuple(token for token, _ in self._weighted_tokens)

    @cached_property
    def evidence(self) -> tuple[int, ...]:
        """For each token, the evidence that it gives of a variable, or 0 if it must stay constant."""
        return tuple(weight for _, weight in self._weighted_tokens)

    @cached_property
    def _weighted_tokens(self) -> list[tuple[str, int]]:
        tokens = [(MASK, IDENTIFIER_EVIDENCE)] * (MASK in self.gaps[0])
        for word, gap in zip(self.words, self.gaps[1:], strict=True):
            is_key = gap.lstrip().startswith("=") or (gap.startswith(":") and not tokens)
            if word == WILDCARD:
                weight = WILDCARD_EVIDENCE
            elif is_key or is_status_word(word) or word.endswith("ing"):
                weight = 0
            elif is_identifier(word):
                weight = IDENTIFIER_EVIDENCE if tokens else WORD_EVIDENCE
            else:
                weight = WORD_EVIDENCE if tokens or not word[0].isupper() else 0
            tokens += [(word, weight), *[(MASK, IDENTIFIER_EVIDENCE)] * (MASK in gap)]
        return tokens

    def generalize_tokens(self, positions: tuple[int, ...]) -> Shape:
        """Return the shape that has a wildcard at each of the `positions` in `tokens`."""
        words, gaps, position = [], [], 0
        for word, gap in zip((*self.words, None), self.gaps, strict=True):
            if MASK in gap:
                if position in positions:
                    before, _, gap = gap.partition(MASK)
                    words.append(WILDCARD)
                    gaps.append(before)
                position += 1
            gaps.append(gap)
            if word is not None:
                words.append(WILDCARD if position in positions else word)
                position += 1
        return Shape(tuple(words), tuple(gaps))

    def widen_gaps(self, gaps: tuple[str, ...]) -> tuple[str, ...]:
        """Return gaps that also describe `gaps`: with their masks, and without a unit that varies."""
        return tuple(map(_widen_gap, self.gaps, gaps, strict=True))

    def to_state(self) -> State:
        return {
            "id": self.id,
            "words": list(self.words),
            "gaps": list(self.gaps),
            "count": self.count,
            "last_event": self.last_event,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        with read_state(state, "template") as stored:
            words, gaps = tuple(stored["words"]), tuple(stored["gaps"])
            return cls(stored["id"], words, gaps, stored["count"], stored["last_event"])


def _widen_gap(gap: str, other: str) -> str:
    if gap == other or MASK not in other:
        return gap
    if MASK not in gap:
        return other
    return gap if _UNIT.findall(gap) == _UNIT.findall(other) else _UNIT.sub("", gap)
