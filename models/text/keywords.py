"""Describes a cluster of texts by its distinctive words and a typical example."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from math import log
from typing import Any, NamedTuple

from ..arrays import IntArray
from .masking import MARKER

KEYWORD_COUNT = 5
MAX_EXAMPLE_LENGTH = 100
MAX_READ_LENGTH = 300
# A cluster may have more of these than the others do, but they tell a reader nothing.
STOP_WORDS = frozenset(
    """
    the an of in on at to for by from with as and or but is are was be been am do does did have has it its
    this that my me we you your can will would there out
    """.split()  # noqa: SIM905
)

_WORD = re.compile(
    r"[\u3040-\u9fff]{2}|[^\W\d_\u3040-\u9fff]{2,30}"
)  # CJK text is cut into pairs of characters.


class TextSummary(NamedTuple):
    keywords: list[str]
    example: str


def select_texts(numbers: IntArray, values: Iterable[Any], keeps_order: bool) -> dict[int, str]:
    """Return the start of each text by its number. Unless `keeps_order`, only its sorted words remain."""
    texts = {
        number: value[:MAX_READ_LENGTH]
        for number, value in zip(numbers.tolist(), values, strict=True)
        if isinstance(value, str) and value
    }
    return (
        texts if keeps_order else {number: " ".join(sorted(_find_words(texts[number]))) for number in texts}
    )


def _find_words(text: str) -> set[str]:
    return set(_WORD.findall(MARKER.sub("", text[:MAX_READ_LENGTH]).lower())) - STOP_WORDS


def summarize_texts(texts_by_cluster: Mapping[int, Sequence[str]]) -> dict[int, TextSummary]:
    """Rank words by their part in the KL divergence of a cluster's texts from the other clusters' texts.

    The example is the text whose words have the highest mean of that score.

    >>> summarize_texts({1: ["my card is lost", "lost card"], 2: ["my rate is high"]})[1]
    TextSummary(keywords=['card', 'lost'], example='my card is lost')
    """
    words_by_cluster = {
        cluster: list(map(_find_words, texts)) for cluster, texts in texts_by_cluster.items() if texts
    }
    rates_by_cluster = {
        cluster: {
            word: count / len(texts) for word, count in Counter(w for words in texts for w in words).items()
        }
        for cluster, texts in words_by_cluster.items()
    }
    total_rates: dict[str, float] = {}
    for rates in rates_by_cluster.values():
        for word, rate in rates.items():
            total_rates[word] = total_rates.get(word, 0.0) + rate
    other_count = max(len(rates_by_cluster) - 1, 1)
    summaries = {}
    for cluster, rates in rates_by_cluster.items():
        word_sets = words_by_cluster[cluster]
        smoothing = 1 / (len(word_sets) + 1)
        scores = {
            word: rate * log((rate + smoothing) / ((total_rates[word] - rate) / other_count + smoothing))
            for word, rate in rates.items()
        }
        ranked = sorted((word for word in scores if scores[word] > 0), key=lambda word: (-scores[word], word))
        typicality = [sum(sorted(map(scores.__getitem__, words))) / (len(words) + 2) for words in word_sets]
        example = " ".join(
            texts_by_cluster[cluster][typicality.index(max(typicality))][:MAX_READ_LENGTH].split()
        )
        if len(example) > MAX_EXAMPLE_LENGTH:
            example = example[: MAX_EXAMPLE_LENGTH - 1] + "…"
        summaries[cluster] = TextSummary(ranked[:KEYWORD_COUNT], example)
    return summaries
