"""The bodies of requests and responses. Their class names and docstrings appear in the OpenAPI schema."""

import functools
from typing import Annotated, Any, Literal, Self

from litestar.params import QueryParameter
from msgspec import Struct, structs

from ..core.records import AlertReport, ChangeReport, PeakView, UnassignedEvent
from ..core.reporting.tree_view import LevelView, NodeView
from ..core.reporting.views import ClusterView, FieldView, View
from ..storage.heartbeats import Activity

MAX_PAGE_SIZE = 200

Limit = Annotated[int, QueryParameter(ge=1, le=MAX_PAGE_SIZE, description="The most entries to return.")]

_get_fields = functools.cache(structs.fields)  # It resolves annotations on every call.


class Problem(Struct, omit_defaults=True):
    """The body of every error. `cause` is the store's own error, if that is unavailable."""

    status: int
    error: str
    cause: str | None = None


class Health(Struct):
    status: str


class ModelResponse(Struct, kw_only=True):
    """Valid for the commit made at `time`, with each partition read up to `positions`."""

    model: str
    events: int
    positions: dict[int, int]
    time: float

    @classmethod
    def from_view(cls, view: Struct, **overrides: Any) -> Self:
        """Required fields that are not in `overrides` are copied from `view`."""
        required = (field.name for field in _get_fields(cls) if field.required)
        return cls(**{name: getattr(view, name) for name in required if name not in overrides}, **overrides)


class ModelSummary(ModelResponse):
    """`name` is the one to use in paths. With `by` and no `key`, it only counts events that had no key."""

    name: str
    key: str | None
    by: str | None
    warming_up: bool
    rejected: int
    n_clusters: int
    verdict: str


class Models(Struct):
    """`total` counts the matches on all pages. `next_after`, unless null, is the next page's `after`."""

    models: list[ModelSummary]
    total: int
    next_after: str | None


class Run(Struct):
    """`default_model` is the one that the dashboard opens. It is null before the run's first commit."""

    name: str
    activity: Activity
    default_model: ModelSummary | None


class Runs(Struct):
    runs: list[Run]


class Clusters(ModelResponse):
    frozen: bool
    warming_up: bool
    rejected: int
    unassigned: int
    n_clusters: int
    verdict: str
    note: str | None
    clusters: list[ClusterView]
    earlier_clusters: list[ClusterView]
    fields: list[FieldView]


class ClusterPatch(Struct, forbid_unknown_fields=True):
    """A null or blank `name` removes the cluster's name."""

    name: str | None


class Cluster(ModelResponse, omit_defaults=True):
    """A retired id resolves to its successor. Only live and `earlier_clusters` have a full profile."""

    id: int
    name: str | None
    status: Literal["live", "vanished"]
    absorbed: list[int]
    children: list[int]
    changes: list[ChangeReport]
    count: int | None = None
    share: float | None = None
    center: dict[str, Any] | None = None
    description: str | None = None
    trend: str | None = None
    born: int | None = None
    parents: list[int] | None = None
    fields: list[dict[str, Any]] | None = None
    examples: list[Any] | None = None


class Peaks(ModelResponse):
    n_clusters: int
    peaks: list[PeakView]
    responses: list[list[float]]


class Tendency(ModelResponse, kw_only=True):
    """The latest verdict, which was reached at the time `judged_at`."""

    verdict: str
    p_value: float | None = None
    message: str = "No window of events has been judged yet."
    judged_at: float | None = None
    n_clusters: int
    note: str | None
    details: dict[str, Any] | None = None


class Changes(ModelResponse):
    changes: list[ChangeReport]
    next_after: int | None


class Alerts(ModelResponse):
    alerts: list[AlertReport]
    next_after: int | None


class History(ModelResponse):
    """`total` counts the reports on all pages. `next_before`, unless null, gives the next page."""

    reports: list[ChangeReport | AlertReport]
    total: int
    next_before: int | None


class Tree(ModelResponse):
    """`root` is null during the warm-up. `levels` has the clusters that each granularity would give."""

    root: NodeView | None
    granularity: str
    target_clusters: int | None
    levels: list[LevelView]


class Unassigned(ModelResponse):
    """Recent events that fitted no cluster, newest first."""

    unassigned: list[UnassignedEvent]


class Overview(Struct):
    """`now` is the server's clock. `uid` changes when the model is reset and learned again."""

    view: View
    activity: Activity
    now: float
    uid: str | None


class Axis(Struct):
    """`ticks` pairs a coordinate with its value in the field's own units; a projection has none."""

    label: str
    low: float
    high: float
    ticks: list[tuple[float, float]]


class Outline(Struct):
    """One standard deviation: the unit circle times `axes`, moved to `center`. A curved cluster has many."""

    cluster: int
    center: list[float]
    axes: list[list[float]]


class Scatter(Struct):
    """Recent events as (x, y, cluster), as of the commit at `time`. `columns` can be chosen as axes."""

    events: int
    time: float
    columns: list[str] = []
    x: Axis | None = None
    y: Axis | None = None
    points: list[tuple[float, float, int]] = []
    ellipses: list[Outline] = []
