"""Formats the statistics of a field within one cluster as a short phrase."""

import math
from functools import lru_cache

from ..fields.cycles import Cycle
from ..fields.value_parsing import MAX_LABEL_LENGTH

# The least frequency at which each word is used.
MOSTLY = 0.65
OFTEN = 0.25
MIN_NOTABLE_DIFFERENCE = 0.15  # Between a frequency in the cluster and in the rest.
OTHER_VALUES = "(other)"  # Stands for the values that a full category could not store.
VARIED = "varied"  # The summary of a category whose commonest value is one of those.
MAX_TEXT_LENGTH = 40  # Characters of a name or a value in a description.


def describe_cluster(share: float, summaries: list[str], population: str = "events") -> str:
    """
    >>> describe_cluster(0.152, ["amount about 2,300 (610 to 9,100)", "channel mostly api"])
    '15% of events: amount about 2,300 (610 to 9,100), channel mostly api'
    """
    size = f"{format_percent(share)} of {population}"
    return f"{size}: {', '.join(summaries)}" if summaries else size


def format_percent(share: float) -> str:
    if 0 < share < 0.001:
        return "under 0.1%"
    return f"{share:.1%}" if share < 0.0095 or 0.995 <= share < 0.9995 else f"{share:.0%}"


def sanitize_text(text: str, head_length: int = MAX_TEXT_LENGTH // 2) -> str:
    """Replace control characters with spaces, and elide the middle of a long path, name or user agent."""
    if not text.isprintable():
        text = "".join(character if character.isprintable() else " " for character in text)
    is_short = len(text) <= MAX_TEXT_LENGTH
    return text if is_short else f"{text[:head_length]}…{text[head_length + 1 - MAX_TEXT_LENGTH :]}"


def sanitize_name(name: str) -> str:
    """The end of a dotted name is its most specific part."""
    return sanitize_text(name, 0)


def add_missing_rate(summary: str, missing_rate: float) -> str:
    if missing_rate >= MOSTLY:
        return "mostly missing"
    return f"{summary} or missing" if missing_rate >= OFTEN else summary


def summarize_number(
    low: float,
    median: float,
    high: float,
    *,
    is_constant: bool,
    is_integer: bool,
    cycle: Cycle | None = None,
    unit: str = "",
) -> str:
    """
    >>> summarize_number(612.3, 2281.0, 9140.9, is_constant=False, is_integer=False)
    'about 2,300 (610 to 9,100)'
    >>> summarize_number(898.4, 900.1, 901.7, is_constant=False, is_integer=False)
    'about 900 (898 to 902)'
    """
    wrap_value, unit = cycle.wrap_value if cycle else float, f" {sanitize_text(unit)}" if unit else ""
    if low == high:
        return f"{'always' if is_constant else 'mostly'} {wrap_value(median):,.12g}{unit}"
    low_text, median_text, high_text = (
        format_number(wrap_value(value), high - low, is_integer) for value in (low, median, high)
    )
    median_text += unit
    if median == low:
        return f"usually {median_text} (95% up to {high_text})"
    return f"about {median_text} ({low_text} to {high_text})"


def format_number(value: float, value_range: float, is_integer: bool) -> str:
    """Use two significant digits, or as many as resolve a third of `value_range`."""
    if not value:
        return "0"
    exponent = math.floor(math.log10(abs(value)))
    range_exponent = math.floor(math.log10(value_range) - math.log10(3))
    last_digit_exponent = min(exponent - 1, range_exponent)
    if not -7 < exponent < 15 and exponent >= range_exponent - 2:
        return f"{value:.{min(exponent - last_digit_exponent, 15)}e}"
    if exponent < range_exponent - 2 and exponent < -2:
        return "0"
    decimals = min(-last_digit_exponent, 0) if is_integer else -last_digit_exponent
    text = f"{round(value, decimals):,.{max(decimals, 0)}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def summarize_category(
    cluster_shares: dict[str, float], rest_shares: dict[str, float], *, is_constant: bool = False
) -> str:
    """Both arguments map values to frequencies, the first in descending order.

    The commonest value leads. Another follows only if it sets the cluster apart.

    >>> summarize_category({"card": 0.7, "cash": 0.3}, {"card": 0.99, "cash": 0.01})
    'mostly card but often cash (30%)'
    >>> summarize_category({"EUR": 0.6, "USD": 0.3, "GBP": 0.1}, {"EUR": 0.62, "USD": 0.27, "GBP": 0.11})
    'often EUR (60%)'
    """
    values = iter(cluster_shares)
    first, second = next(values), next(values, None)
    if first == OTHER_VALUES:
        return VARIED
    first_share = cluster_shares[first]
    if first_share >= MOSTLY:
        summary = f"{'always' if is_constant else 'mostly'} {_format_label(first)}"
        if rest_shares.get(first, 0.0) < first_share + MIN_NOTABLE_DIFFERENCE:
            return summary
    else:
        summary = _format_share(first, first_share)
    if second is not None and second != OTHER_VALUES:
        # Naming two values is uninformative if the rest has the same two.
        rest_pair_share = rest_shares.get(first, 0.0) + rest_shares.get(second, 0.0)
        min_pair_share = max((1 + MOSTLY) / 2, rest_pair_share + MIN_NOTABLE_DIFFERENCE)
        if first_share + cluster_shares[second] >= min_pair_share:
            return f"mostly {_format_label(first)} or {_format_label(second)}"
    value = _find_most_distinctive(cluster_shares, rest_shares)
    share = cluster_shares.get(value, 0.0)
    if value == first or abs(excess := share - rest_shares.get(value, 0.0)) < MIN_NOTABLE_DIFFERENCE:
        return summary
    if excess < 0:
        return f"{summary} and seldom {_format_label(value)}" if share < OFTEN else summary
    return f"{summary} {'but' if first_share >= MOSTLY else 'and'} {_format_share(value, share)}"


@lru_cache(maxsize=4096)
def summarize_single_value(label: str, is_constant: bool) -> str:
    """Summarize a category that has only the value `label` in a cluster's sample."""
    return summarize_category({label: 1.0}, {}, is_constant=is_constant)


def _format_share(label: str, share: float) -> str:
    return f"{'often' if share >= OFTEN else 'sometimes'} {_format_label(label)} ({format_percent(share)})"


def _format_label(label: str) -> str:
    """A label of the maximum length is only the start of its values, so its end is not shown as theirs."""
    return sanitize_text(label[: MAX_TEXT_LENGTH - 1] + "…" if len(label) >= MAX_LABEL_LENGTH else label)


def summarize_tags(
    cluster_shares: dict[str, float], rest_shares: dict[str, float], *, is_constant: bool = False
) -> str:
    if not cluster_shares:
        return "always empty" if is_constant else "mostly empty"
    tag = _find_most_distinctive(cluster_shares, rest_shares)
    share = cluster_shares.get(tag, 0.0)
    if is_constant:
        return f"{'always' if share else 'never'} with {sanitize_text(tag)}"
    frequency = "mostly" if share >= MOSTLY else "often" if share >= OFTEN else "seldom"
    return f"{frequency} with {sanitize_text(tag)}"


def _find_most_distinctive(cluster_shares: dict[str, float], rest_shares: dict[str, float]) -> str:
    """An overrepresented value scores twice as much as an underrepresented one."""

    def score_value(value: str) -> float:
        excess = cluster_shares.get(value, 0.0) - rest_shares.get(value, 0.0)
        return max(excess, -excess / 2)

    named_values = [value for value in cluster_shares | rest_shares if value != OTHER_VALUES]
    return max(named_values, key=score_value, default=OTHER_VALUES)
