"""`granularity` and `target_clusters`, as properties of any model that has a cluster tree."""

import abc

from .tree import Cut, Granularity


class CutOptions(abc.ABC):
    _cut: Cut

    @abc.abstractmethod
    def set_cut(self, granularity: Granularity, target_clusters: int | None) -> None: ...

    @property
    def granularity(self) -> Granularity:
        return self._cut.granularity

    @granularity.setter
    def granularity(self, granularity: Granularity) -> None:
        self.set_cut(granularity, self.target_clusters)

    @property
    def target_clusters(self) -> int | None:
        return self._cut.target_clusters

    @target_clusters.setter
    def target_clusters(self, target_clusters: int | None) -> None:
        self.set_cut(self.granularity, target_clusters)
