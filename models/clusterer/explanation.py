"""Which features put an event in its cluster, or kept it out of the nearest one."""

from typing import NamedTuple

import numpy as np

from ..arrays import FloatArray
from .dtypes import OFFSET
from .labeling import label_rows
from .state import ClustererState
from .transform import scale_rows

# Of the Student marginals. Heavy tails keep one wild feature from choosing the nearest cluster.
TAIL_FREEDOM = 3.0


class Attribution(NamedTuple):
    cluster: int  # The event's own, or the nearest if `is_outlier`.
    is_outlier: bool
    importances: FloatArray  # For each column. NaN if the event lacks it, or the model does not use it.


def attribute_label(state: ClustererState, rows: FloatArray) -> Attribution | None:
    """Rate the features of the one event in `rows`. Return None if there is no cluster.

    An outlier's importances are squared z-scores. Otherwise they are log likelihood ratios of its cluster
    to the other clusters.
    """
    network, axes, neurons = state.network, state.transform.axes, state.network.neurons
    if not len(neurons):
        return None
    winner = int(label_rows(rows, np.arange(len(neurons)), state.labeler_handle)[0][0])
    scaled = scale_rows(rows, axes)[0].astype(float)
    shifts = state.transform.unproject(network.mode_vectors[neurons["mode"], OFFSET])
    residuals, deviations = scaled - network.marginals[:, 0] - shifts, network.marginals[:, 1]
    squares = np.square(residuals / deviations)
    densities = (1 + squares / TAIL_FREEDOM) ** (-(TAIL_FREEDOM + 1) / 2) / deviations + 1e-300
    neuron = winner if winner >= 0 else int(np.nansum(np.log(densities), axis=1).argmax())
    is_rival = neurons["cluster"] != neurons["cluster"][neuron]
    if winner >= 0 and is_rival.any():
        ratings = np.log(densities[neuron] / np.average(densities[is_rival], 0, neurons["size"][is_rival]))
    else:
        ratings = squares[neuron] + _compute_conditional_squares(state, neuron, residuals[neuron])
    importances = np.full(rows.shape[1], np.nan)
    importances[axes["column"]] = ratings
    return Attribution(int(state.neuron_ids[neuron]), winner < 0, importances)


def _compute_conditional_squares(state: ClustererState, neuron: int, residuals: FloatArray) -> FloatArray:
    """Return each feature's squared z-score given the others, which finds a broken correlation.

    This is the reconstruction-based contribution of Alcala and Qin, within the projection if there is one.
    """
    whitening = state.transform.unproject(state.network.whitenings[neuron].astype(float))
    gradient = np.nan_to_num(residuals) @ whitening.T @ whitening
    return np.asarray(np.square(gradient) / (np.square(whitening).sum(axis=0) + 1e-300))
