"""Plots of the map, the clusters and the tendency curve. They need matplotlib: the `plot` extra.

Each function draws on `ax`, or on a new figure, and returns the axes.

>>> import numpy as np
>>> from drumlin.models import PeakClusterer, plot
>>> rng = np.random.default_rng(0)
>>> X = rng.normal(size=(1500, 3)) + 10 * np.eye(3)[rng.integers(3, size=1500)]
>>> model = PeakClusterer(seed=0)
>>> model.learn_many(X)
>>> plot.clusters(model, X).get_title()
'3 clusters'
"""

from collections.abc import Hashable
from pathlib import Path
from typing import Any

import numpy as np
lazy from matplotlib import pyplot

from ._features import Features
from .base import MAX_FEATURES, Columns, MatrixClusterer
from .projection import CONTOUR_RADII, find_best_plane, fit_ellipses, jitter_binary_columns
from .tendency import TendencyReport
from .tendency.summary import format_p_value

try:
    from matplotlib import colormaps
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("Plots need matplotlib: pip install matplotlib", name="matplotlib") from error

GRAY = (0.6, 0.6, 0.6, 1.0)
FIGURE_SIZE = (6.4, 4.4)


def responses(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the response image of a `SOFM` or a `PeakClusterer`, with its peaks marked."""
    if not np.size(getattr(model, "responses", ())):
        raise ValueError(f"{type(model).__name__} has no map to plot.")
    ax = ax or _create_axes()
    ax.imshow(model.responses, cmap="Greys", vmin=0)
    for peak in model.peaks:
        _draw_marker(ax, peak.column, peak.row, peak.cluster)
    ax.set(title=_format_count(len(model.peaks), "peak"), xticks=[], yticks=[])
    return ax


def clusters(
    model: MatrixClusterer,
    X: Any,
    *,
    columns: Columns = None,
    fields: tuple[Hashable, Hashable] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the rows of `X` and each cluster's ellipses, on two `fields` or on the most separating plane."""
    features = Features(MAX_FEATURES)
    rows = features.read_matrix(X, columns, learning=True)
    names = list(features.names)
    if not rows.size:
        raise ValueError("There is nothing to plot: X has no numbers.")
    labels = model.predict_many(X, columns=columns)
    if fields is None and len(names) == 2:
        fields = (names[0], names[1])
    if fields is None:
        plane = find_best_plane(rows, labels)
        points = plane.project(jitter_binary_columns(rows))
        axis_labels = [plane.describe_axis(axis, names) for axis in range(2)]
    else:
        if len(fields) != 2:
            raise ValueError(f"fields must name two columns, not {fields!r}.")
        if unknown := [field for field in fields if field not in names]:
            raise ValueError(f"X has no numeric column {unknown[0]!r}.")
        points = jitter_binary_columns(rows[:, [names.index(field) for field in fields]])
        axis_labels = [str(field) for field in fields]

    ax = ax or _create_axes()
    colors = [_get_color(label) for label in labels]
    ax.scatter(points[:, 0], points[:, 1], c=colors, s=8, alpha=0.6, linewidths=0)
    angles = np.linspace(0, 2 * np.pi, 100)
    for cluster, ellipses in fit_ellipses(points, labels).items():
        for ellipse in ellipses:
            contour = ellipse.axes @ np.array([np.cos(angles), np.sin(angles)])
            for radius in CONTOUR_RADII:
                ax.plot(*(ellipse.center[:, None] + radius * contour), color=_get_color(cluster), linewidth=1)
        _draw_marker(ax, ellipses[0].center[0], ellipses[0].center[1], cluster)
    # A dollar sign in a field's name must not be parsed as mathtext.
    ax.set_xlabel(axis_labels[0], parse_math=False)
    ax.set_ylabel(axis_labels[1], parse_math=False)
    ax.set_title(_format_count(len(set(labels.tolist()) - {-1}), "cluster"))
    if fields is None:
        ax.set(xticks=[], yticks=[])
    return ax


def curve(report: TendencyReport, *, ax: Axes | None = None) -> Axes:
    """Draw the number of ART categories at each vigilance, with the null model's interval."""
    data = report.curve
    if data is None:
        raise ValueError(f"This report has no curve: {report.reason}")
    ax = ax or _create_axes()
    ax.plot(data.vigilance, data.categories, color=_get_color(0), linewidth=2, label="these events", zorder=3)
    ax.plot(data.vigilance, data.null_mean, color=GRAY, linestyle="--", label="chance")
    ax.fill_between(data.vigilance, data.null_low, data.null_high, color=GRAY, alpha=0.3, linewidth=0)
    p_value_suffix = "" if report.p_value is None else f" ({format_p_value(report.p_value)})"
    ax.set(
        title=f"{report.verdict.capitalize()}{p_value_suffix}",
        xlabel=r"vigilance $\rho$",
        ylabel=rf"{data.model} categories $M(\rho)$",
        yscale="log",
    )
    ax.legend(frameon=False)
    return ax


def save_curve(report: TendencyReport, path: str | Path) -> None:
    """Write the curve in the format that the path's suffix names. Needs no display."""
    figure = Figure(FIGURE_SIZE, dpi=150, layout="constrained")
    curve(report, ax=figure.add_subplot())
    figure.savefig(path)


def _create_axes() -> Axes:
    return pyplot.figure(figsize=FIGURE_SIZE, layout="constrained").add_subplot()


def _get_color(cluster: int) -> tuple[float, ...]:
    """Cycle through the dark and then the light colours of tab20. Grey is reserved for outliers."""
    palette_indices = [*range(0, 14, 2), 16, 18, *range(1, 14, 2), 17, 19]
    return colormaps["tab20"](palette_indices[cluster % len(palette_indices)]) if cluster >= 0 else GRAY


def _draw_marker(ax: Axes, x: float, y: float, cluster: int) -> None:
    ax.scatter(x, y, s=220 if cluster >= 0 else 70, color=_get_color(cluster), edgecolors="white", zorder=4)
    if cluster >= 0:
        ax.text(x, y, str(cluster), color="white", weight="bold", size=8, ha="center", va="center", zorder=5)


def _format_count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
