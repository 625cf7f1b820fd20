"""The cluster tree as it is published. The attribute names are the public JSON schema."""

from msgspec import Struct

from ..settings import Granularity


class NodeView(Struct):
    """`cluster` is set on the current clusters. A coarser cut joins them, and a finer one divides them."""

    cluster: int | None
    name: str | None
    live: bool
    share: float
    description: str
    children: list[NodeView]


class LevelCluster(Struct):
    """`overlaps` are the current clusters whose events it would hold, the largest part first."""

    share: float
    description: str
    overlaps: list[int]


class LevelView(Struct):
    """What `--granularity` would give now."""

    granularity: Granularity
    n_clusters: int
    clusters: list[LevelCluster]


class TreeView(Struct):
    """`root` is null until there is a cluster."""

    root: NodeView | None
    granularity: Granularity
    target_clusters: int | None
    levels: list[LevelView]
