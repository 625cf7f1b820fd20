"""The first paper's quadratic neurons: competitive learning of ellipsoids."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np

from .._features import Event, Features
from ..arrays import FloatArray, IntArray
from ..base import MatrixClusterer
from ..persistence import FORMAT_VERSION, State, migrate_model_state, read_state
from ..validation import require_choice
from .published_rule import PublishedNeurons
from .repaired_rule import RepairedNeurons

_RULES: dict[str, type[PublishedNeurons | RepairedNeurons]] = {
    "repaired": RepairedNeurons,
    "published": PublishedNeurons,
}


class QuadraticNeurons(MatrixClusterer):
    """Competitive learning of one ellipsoid for each given centre.

    A neuron's output is `Out = exp(-s^2 |Wx - b|^2)`. In the paper, the neuron with the largest output wins
    and is updated by gradient ascent. Out is largest when W is zero, so on a long stream one neuron widens
    until it wins every event. The default objective is `log Out + log det(sW)`, which penalizes width. Its
    maximum is at the mean and covariance of the events won, so no learning rate or scaling is needed.

    Parameters
    ----------
    centers
        The initial centres: one dict for each neuron, with the same features. Other features are ignored.
    rule
        `"published"` is the paper's, with its rates. It learns from complete events only.

    Attributes
    ----------
    centers
        Each neuron's current centre in the input's units, by its index in the given list.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> model = QuadraticNeurons(centers=[{"x": 0, "y": 0}, {"x": 8, "y": 3}])
    >>> for _ in range(500):
    ...     model.learn_one({"x": rng.normal(0, 5), "y": rng.normal(0, 0.2)})
    ...     model.learn_one({"x": rng.normal(7, 0.5), "y": rng.normal(3, 0.5)})
    >>> model.predict_one({"x": 9, "y": 0})  # Nearer to the second centre, but within the first ellipse.
    0
    >>> round(model.centers[1]["x"])
    7

    References
    ----------
    M.-C. Su, N. DeClaris and T.-K. Liu, "Application of Neural Networks in Cluster Analysis", eqs. 7-12.
    """

    def __init__(self, centers: Sequence[Event], rule: Literal["repaired", "published"] = "repaired") -> None:
        require_choice("rule", rule, *_RULES)
        self.rule = rule
        self._features, self._initial_centers = _parse_centers(centers)
        self._neurons = _RULES[rule](self._initial_centers)

    @property
    def centers(self) -> dict[int, dict[Any, float]]:
        return dict(enumerate(_convert_to_dicts(self._features.names, self._neurons.centers)))

    def to_state(self) -> State:
        """Serialize the neurons as arrays and scalars."""
        return {
            "format": FORMAT_VERSION,
            "rule": self.rule,
            "features": list(self._features.names),
            "initial_centers": self._initial_centers.copy(),
            "neurons": self._neurons.to_state(),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Restore the neurons from `to_state`. Raises `ValueError` for an unknown or missing key."""
        with (
            read_state(migrate_model_state("quadratic", state), "QuadraticNeurons") as stored,
            read_state(stored["neurons"], "QuadraticNeurons neuron") as neurons,
        ):
            model = cls(_convert_to_dicts(stored["features"], stored["initial_centers"]), stored["rule"])
            model._neurons.restore_state(neurons)
        return model

    def _get_params(self) -> dict[str, Any]:
        # The `centers` property changes with learning, and a clone must get the initial values.
        return {"centers": _convert_to_dicts(self._features.names, self._initial_centers), "rule": self.rule}

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {"centers": [{"x": 0.0}, {"x": 1.0}]}

    def _learn(self, rows: FloatArray) -> None:
        self._neurons.learn_rows(rows)

    def _predict(self, rows: FloatArray) -> IntArray:
        return self._neurons.predict_rows(rows)


def _convert_to_dicts(names: Sequence[Any], rows: FloatArray) -> list[dict[Any, float]]:
    return [dict(zip(names, row, strict=True)) for row in rows.tolist()]


def _parse_centers(centers: Sequence[Event]) -> tuple[Features, FloatArray]:
    centers = list(centers) if isinstance(centers, Iterable) else []
    if not centers or not all(isinstance(center, Mapping) and center for center in centers):
        raise ValueError("centers must be a non-empty list of dicts, each from feature to number")
    names = dict.fromkeys(name for center in centers for name in center)
    features = Features(len(names), names)
    rows = np.vstack([features.read_event(center, learning=False) for center in centers])
    for neuron, feature in np.argwhere(~np.isfinite(rows)):
        raise ValueError(f"centers[{neuron}] has no finite value for {features.names[feature]!r}")
    return features, rows
