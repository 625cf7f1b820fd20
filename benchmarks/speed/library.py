"""The library's paths on generated blobs, against their peers."""

import functools

import pandas as pd
import polars as pl
from minisom import MiniSom
from sklearn.cluster import MiniBatchKMeans

from benchmarks.speed import inputs
from benchmarks.speed.context import Comparison
from benchmarks.speed.peers import river_models
from benchmarks.speed.trials import create_batch_trial, create_event_trial, create_step_factory, time_trials
from drumlin.models import SOFM, PeakClusterer

MAP_SIDE = 16


def compare_dicts(context):
    drumlin_result = create_event_trial(
        "Drumlin", PeakClusterer, *inputs.generate_blobs(context.seed, context.scale_count(200_000))
    )
    peers = [
        create_event_trial(
            f"River's {type(create_model()).__name__}",
            create_model,
            *inputs.generate_blobs(context.seed, context.scale_count(30_000)),
        )
        for create_model in (
            river_models.create_kmeans,
            river_models.create_stream_kmeans,
            river_models.create_dbstream,
        )
    ]
    drumlin_result, *peers = time_trials(drumlin_result, *peers)
    return [
        Comparison("`learn_one` + `predict_one`", drumlin_result, max(peers, key=lambda peer: peer.rate), 3)
    ]


def _create_array_trial(rows, groups):
    return create_batch_trial("Drumlin's array path", create_step_factory(PeakClusterer), rows, groups)


def create_kmeans_trial(cluster_count, rows, groups):
    def create_step():
        model = MiniBatchKMeans(cluster_count, random_state=0)
        return lambda rows: model.partial_fit(rows).labels_  # Already labelled: no need to predict.

    return create_batch_trial("MiniBatchKMeans, told k", create_step, rows, groups)


def compare_arrays(context, features=inputs.FEATURES):
    rows, groups = inputs.generate_blobs(context.seed, context.scale_count(1_000_000), features)
    results = time_trials(
        _create_array_trial(rows, groups), create_kmeans_trial(inputs.CLUSTERS, rows, groups)
    )
    return [Comparison(f"`learn_many` + `predict_many`, {features} features", *results, 2)]


def compare_wide_arrays(context):
    return compare_arrays(context, features=32)


def compare_frames(context):
    rows, groups = inputs.generate_blobs(context.seed, context.scale_count(1_000_000))
    converters = {
        "pandas": lambda rows: pd.DataFrame(rows, columns=inputs.list_field_names()),
        "polars": lambda rows: pl.DataFrame(rows, schema=inputs.list_field_names()),
    }
    trials = [
        create_batch_trial(name, create_step_factory(PeakClusterer), rows, groups, convert)
        for name, convert in converters.items()
    ]
    array, *results = time_trials(_create_array_trial(rows, groups), *trials)
    return [Comparison(f"{result.name} frames", result, array, 0.8) for result in results]


def compare_sofm(context):
    """Both maps learn each row and give its unit. A unit is not a cluster, so there is no ARI."""

    def create_step():
        model = MiniSom(MAP_SIDE, MAP_SIDE, inputs.FEATURES, sigma=2, random_seed=0)

        def step(rows):
            units = []
            for row in rows:
                winner = model.winner(row)
                model.update(row, winner, 0, 1)
                units.append(winner[0] * MAP_SIDE + winner[1])
            return units

        return step

    create_model = functools.partial(SOFM, shape=(MAP_SIDE, MAP_SIDE))
    drumlin_result = create_batch_trial(
        "Drumlin",
        create_step_factory(create_model),
        *inputs.generate_blobs(context.seed, context.scale_count(1_000_000)),
    )
    peer_result = create_batch_trial(
        "MiniSom", create_step, *inputs.generate_blobs(context.seed, context.scale_count(20_000))
    )
    drumlin_result, peer_result = time_trials(drumlin_result, peer_result)
    drumlin_result.ari = peer_result.ari = None
    return [Comparison(f"`SOFM`, {MAP_SIDE}x{MAP_SIDE}", drumlin_result, peer_result, 50)]
