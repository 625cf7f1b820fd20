"""Renders a run's progress and a model's summary for the terminal."""

import asyncio
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

from rich.console import Console, Group, RenderableType
from rich.segment import Segment, SegmentLines
from rich.table import Column, Table
from rich.text import Text
lazy from rich import progress

from ..core.errors import UnavailableError
from ..core.ports import Source
from ..core.reporting.views import FieldView, View, format_count
from ..core.settings import Settings
from ..storage.repository import ModelRepository
from .terminal import escape_unprintable
lazy from ...models.events.field_usage import MARKS_TYPES
lazy from ..runner import RunStatistics

log = logging.getLogger(__name__)

MAX_LISTED_CLUSTERS = 30
MAX_LISTED_FIELDS = 30
MAX_LISTED_KEYS = 20
REFRESH_SECONDS = 0.25
UNBOUNDED_WIDTH = 100_000  # For output that is not a terminal, where wrapped lines would defeat grep.


def create_console(stderr: bool = False) -> Console:
    console = Console(stderr=stderr, highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = UNBOUNDED_WIDTH
    return console


def print_trimmed(console: Console, *parts: RenderableType) -> None:
    """Print without the trailing spaces that pad a table's lines."""
    lines = console.render_lines(Group(*parts), pad=False)
    for line in lines:
        while line and not line[-1].text.rstrip():
            line.pop()
        line[-1:] = [Segment(text.rstrip(), style) for text, style, _ in line[-1:]]
    console.print(SegmentLines(lines, new_lines=True), end="", crop=False)


def render_model(view: View, max_clusters: int | None = None) -> RenderableType:
    cluster_count = format_count(view.n_clusters, "cluster")
    if view.earlier_clusters:
        cluster_count = (
            f"{format_count(view.n_clusters, 'live cluster')} and {len(view.earlier_clusters)} dormant"
        )
    counts = f"{cluster_count} in {format_count(view.events, 'event')}"
    extras = [
        text
        for count, text in (
            (view.unassigned, f"{view.unassigned:,} unassigned"),
            (view.rejected, f"{view.rejected:,} rejected"),
            (view.missing, format_count(view.missing, "missing value")),
        )
        if count
    ]
    headline = f"{view.model}{' (frozen)' * view.frozen}: {_describe_warmup(view) or counts}"
    if extras:
        headline += f" ({', '.join(extras)})"
    parts: list[RenderableType] = [Text(headline, "bold")]
    parts += [_create_text(line) for line in (view.tendency and view.tendency.message, view.note) if line]
    if clusters := view.clusters + view.earlier_clusters:
        table = _create_table(
            Column("id", justify="right"),
            *([Column("name", overflow="fold")] if view.names else []),
            Column("assigned", justify="right"),
            Column("trend"),
            Column("description", overflow="fold"),
        )
        clusters.sort(key=lambda cluster: (cluster.trend == "dormant", -cluster.share))
        for cluster in clusters[:max_clusters]:
            name = [_create_text(cluster.name or "")] if view.names else []
            table.add_row(
                str(cluster.id), *name, f"{cluster.count:,}", cluster.trend, _create_text(cluster.description)
            )
        parts += ["", table]
        if omitted_count := len(clusters) - table.row_count:
            parts.append(Text(f"and {omitted_count:,} more. `drumlin clusters` lists all."))
    return Group(*parts)


def render_keys(views: Sequence[View], total: int) -> RenderableType:
    table = _create_table(
        Column("model"),
        *(Column(name, justify="right") for name in ("events", "rejected", "clusters")),
        Column("verdict"),
    )
    for view in views:
        verdict = _describe_warmup(view) or (view.tendency.verdict if view.tendency else "")
        if view.key is None:
            verdict = "(no usable key)"
        table.add_row(view.model, f"{view.events:,}", f"{view.rejected:,}", str(view.n_clusters), verdict)
    more = f"and {total - len(views):,} more. " if total > len(views) else ""
    return Group(table, Text(f"{more}`drumlin clusters --name MODEL` shows one model's clusters."))


def _describe_warmup(view: View) -> str | None:
    return None if not view.warming_up else "not learned" if view.frozen else "warming up"


def describe_fields(fields: Sequence[FieldView]) -> Iterator[str]:
    for heading, is_used in (("Clustered on", True), ("Left out", False)):
        selected = [field for field in fields if field.used == is_used]
        names_by_group: dict[str, list[str]] = {}
        for field in selected[:MAX_LISTED_FIELDS]:
            group = field.role if is_used else f"{field.role}: {field.reason}"
            group = "to tell event types apart" if field.reason.endswith(MARKS_TYPES) else group
            names_by_group.setdefault(group, []).append(field.name)
        groups = [f"{', '.join(names)} ({group})" for group, names in names_by_group.items()]
        if len(selected) > MAX_LISTED_FIELDS:
            groups.append(f"and {len(selected) - MAX_LISTED_FIELDS:,} more")
        if groups:
            yield f"{heading}: {'; '.join(groups)}."


async def print_summary(
    repository: ModelRepository, settings: Settings, statistics: RunStatistics, is_finite: bool
) -> None:
    console = create_console(stderr=True)
    console.print(Text(_describe_run(statistics, is_finite)))
    with suppress(UnavailableError):
        if settings.model.by:
            names = await repository.list_names(settings.name)
            views = [await repository.get_view(name) for name in names[:MAX_LISTED_KEYS]]
            print_trimmed(console, render_keys([view for view in views if view], len(names)))
        elif view := await repository.get_view(settings.name):
            field_lines = map(_create_text, describe_fields(view.fields))
            print_trimmed(console, *field_lines, "", render_model(view, MAX_LISTED_CLUSTERS))


def _describe_run(statistics: RunStatistics, is_finite: bool) -> str:
    event_count = statistics.event_count
    if not is_finite or not statistics.resumed_at:
        return (
            f"{'Read' if statistics.is_finished else 'Stopped after'} {format_count(event_count, 'event')}."
        )
    resume_note = f"the first {format_count(statistics.resumed_at, 'record')} had been learned already"
    if not event_count and statistics.is_finished:
        return (
            f"Nothing new: {resume_note}, so no assignment was written. "
            "`drumlin predict FILE` labels them again, and `drumlin reset` deletes the model."
        )
    return f"Read {format_count(event_count, 'new event')}; {resume_note}."


async def log_field_roles(repository: ModelRepository, name: str) -> None:
    while True:
        await asyncio.sleep(1)
        with suppress(UnavailableError):
            if (view := await repository.get_view(name)) and view.fields:
                for line in describe_fields(view.fields):
                    log.info("%s", line)
                return


async def show_progress(name: str, statistics: RunStatistics, source: Source) -> None:
    columns: list[progress.ProgressColumn] = [progress.TextColumn(name, markup=False)]
    if source.is_finite:
        columns += [progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeRemainingColumn()]
    columns.append(progress.TextColumn("{task.description}"))
    with progress.Progress(
        *columns,
        console=create_console(stderr=True),
        transient=True,
        auto_refresh=False,
        redirect_stdout=False,
    ) as bar:
        bar.console.show_cursor()  # A hard exit would leave it hidden.
        task, started = bar.add_task("", total=None), time.monotonic()
        while True:
            await asyncio.sleep(REFRESH_SECONDS if source.is_finite else 4 * REFRESH_SECONDS)
            event_count, (_, lag, fraction_done) = statistics.event_count, source.status
            rate = event_count / (time.monotonic() - started)
            text = f"{format_count(event_count, 'event')}, {rate:,.0f} a second"
            text += f", {lag:,} behind" if lag else ""
            bar.update(
                task,
                description=text,
                completed=fraction_done,
                total=None if fraction_done is None else 1,
                refresh=True,
            )


def _create_table(*columns: Column) -> Table:
    return Table(*columns, box=None, pad_edge=False, header_style="dim")


def _create_text(text: str) -> Text:
    return Text(escape_unprintable(text))
