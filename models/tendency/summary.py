"""The sentences of a report's `summary` and `reason`."""

from ..statistics.row_order import MIN_EVENTS
from .report import TestResult

MAX_NAMED_FIELDS = 4
SMALL_WINDOW_EVENTS = 500  # Below this, clusters 4 standard deviations apart are often missed.


def format_field_names(fields: list[str]) -> str:
    """Format `fields` as "a, b and c", truncated after MAX_NAMED_FIELDS."""
    omitted_count = len(fields) - MAX_NAMED_FIELDS
    names = [*fields[:MAX_NAMED_FIELDS], f"{omitted_count} more"] if omitted_count > 1 else fields
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"


def format_p_value(p_value: float) -> str:
    return "p < 0.0001" if p_value < 0.0001 else f"p = {p_value:.2g}"


def describe_structure(result: TestResult, fields: list[str], spikes: list[str], p_value: float) -> str:
    names, p_text = format_field_names(fields), format_p_value(p_value)
    finding = {
        "valley": f"groups stand apart in {names}, with a valley {result.effect:.0%} deep between them",
        "area": f"they fall into {result.effect:.0%} fewer patterns than by chance, mostly in {names}",
        "association": f"the values of {names} go together more than by chance",
        "link": f"categories and numbers go together more than by chance in {names}",
    }[result.test]
    if result.test in ("area", "association") and set(fields) <= set(spikes):
        finding = f"in some of them, {names} are zero or at their lowest together"
    return f"The events form clusters: {finding} ({p_text})."


def describe_absence(spikes: list[str], p_value: float, n_independent: int) -> str:
    summary = f"The events show no more cluster structure than chance ({format_p_value(p_value)})."
    if spikes:
        summary += (
            f" The only gap is a spike in {format_field_names(spikes)}: many events share one exact value,"
            " such as zero or a limit, and that alone is not a cluster."
        )
    if n_independent < SMALL_WINDOW_EVENTS:
        summary += " So few events show only clearly separate groups."
    return summary


def describe_runs(n_runs: int | None) -> str:
    if n_runs is None:
        return ""
    return f"They come in only {n_runs} runs: groups if the rows are sorted, but perhaps just long sessions."


def describe_repeats(n_examined: int, n_independent: int) -> str:
    """Return a sentence if at least a tenth of the events were discounted, else ""."""
    if n_independent > 0.9 * n_examined:
        return ""
    return f"Some events repeat or follow others, so the {n_examined:,} examined count as {n_independent:,}."


def describe_slow(fields: list[str]) -> str:
    return (
        f"The values of {format_field_names(fields)} change slowly, so they count for less." if fields else ""
    )


def describe_untestable(slow_fields: list[str]) -> str:
    if slow_fields:
        return f"the values of {format_field_names(slow_fields)} change too slowly for so short a window"
    return "only one category or flag varies, and its values alone are not clusters"


def describe_too_few_events(n_independent: int, n_examined: int) -> str:
    if n_independent == n_examined:
        return f"it takes at least {MIN_EVENTS} events, not {n_examined}"
    return (
        f"it takes at least {MIN_EVENTS} independent events, and duplicates and bursts leave"
        f" {n_independent} of {n_examined:,} (if the rows are only sorted by group, shuffle them)"
    )
