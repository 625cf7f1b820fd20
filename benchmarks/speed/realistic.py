"""Each kind of realistic input, against the peer that a user would pick for it. Every model starts new."""

from functools import partial

from river.cluster import KMeans
lazy from drain3.drain import Drain
lazy from evoc import EVoC

from benchmarks.speed import commands, datasets
from benchmarks.speed.context import Comparison
from benchmarks.speed.library import create_kmeans_trial
from benchmarks.speed.peers import hashing
from benchmarks.speed.trials import (
    Trial,
    create_batch_trial,
    create_event_trial,
    create_step_factory,
    time_trials,
)
from drumlin.models import PeakClusterer, TemplateClusterer


def compare_sensor_dicts(context):
    for dataset in datasets.load_sensor_streams(context, 20_000, feature_counts=(3, 6, 32)):
        name, rows, groups = dataset
        create_peer = partial(KMeans, dataset.cluster_count, seed=0)
        results = time_trials(
            create_event_trial("Drumlin", PeakClusterer, rows, groups),
            create_event_trial("River's KMeans, told k", create_peer, rows, groups),
        )
        yield Comparison("`learn_one` + `predict_one`", *results, 2, name)


def compare_sensor_arrays(context):
    for dataset in datasets.load_sensor_streams(context, 400_000, feature_counts=(6,)):
        name, rows, groups = dataset
        results = time_trials(
            create_batch_trial("Drumlin", create_step_factory(PeakClusterer), rows, groups),
            create_kmeans_trial(dataset.cluster_count, rows, groups),
        )
        yield Comparison("`learn_many` + `predict_many`", *results, 2, name)


def compare_json_logs(context):
    for dataset in datasets.load_json_logs(context, 40_000):
        name, messages, groups = dataset
        create_step = partial(hashing.create_hashing_step, dataset.cluster_count)
        [peer_result] = time_trials(create_batch_trial(hashing.NAME, create_step, messages, groups))
        result = commands.measure_whole_json_file(context, messages, groups)
        yield Comparison("A JSON log through the CLI", result, peer_result, 2, name)


def _create_drain_step():
    model = Drain()
    return lambda messages: [model.add_log_message(message)[0].cluster_id for message in messages]


def compare_plain_logs(context):
    for name, messages, groups in datasets.load_plain_logs(context, 100_000):
        results = time_trials(
            create_batch_trial("Drumlin", create_step_factory(TemplateClusterer), messages, groups),
            create_batch_trial("Drain3, without masks", _create_drain_step, messages, groups),
        )
        yield Comparison("`TemplateClusterer`", *results, 3, name)


def _label_all(create_model, rows):
    return create_model().fit_predict(rows)


def compare_embeddings(context):
    for name, rows, groups in datasets.load_embeddings(context, 4000):
        results = time_trials(
            Trial("Drumlin", partial(_label_all, PeakClusterer, rows), groups),
            Trial("EVoC", partial(_label_all, EVoC, rows.astype("float32")), groups),
        )
        yield Comparison("`fit_predict` on embeddings", *results, 2, name)
