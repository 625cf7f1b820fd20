"""Times models in this process, one event or one batch at a time."""

import itertools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from benchmarks.speed import inputs
from benchmarks.speed.context import Result, compute_ari

BATCH_SIZE = 1000
REPEATS = 4  # The first may have to load kernels.


class Trial(NamedTuple):
    """`run` takes a new model over the whole input, and returns its labels."""

    name: str
    run: Callable
    groups: Any


def time_trials(*trials):
    """Return the best of REPEATS runs each. Runs alternate, so that noise affects all."""
    seconds, labels = np.empty((REPEATS, len(trials))), {}
    for repeat, (index, trial) in itertools.product(range(REPEATS), enumerate(trials)):
        start = time.process_time()
        labels[index] = trial.run()
        seconds[repeat, index] = time.process_time() - start
    return [
        Result(
            trial.name, len(labels[index]) / seconds[:, index].min(), compute_ari(trial.groups, labels[index])
        )
        for index, trial in enumerate(trials)
    ]


def create_event_trial(name, create_model, rows, groups):
    events = inputs.to_dicts(rows)

    def run():
        model, labels = create_model(), []
        for event in events:
            model.learn_one(event)
            labels.append(model.predict_one(event))
        return labels

    return Trial(name, run, groups)


def create_batch_trial(name, create_step, events, groups, convert=None):
    """`create_step` returns a new model's function from a batch to its labels."""
    batches = [events[start : start + BATCH_SIZE] for start in range(0, len(events), BATCH_SIZE)]
    if convert:
        batches = list(map(convert, batches))
    return Trial(name, lambda: np.concatenate(list(map(create_step(), batches))), groups)


def create_step_factory(create_model):
    def create_step():
        model = create_model()

        def step(events):
            model.learn_many(events)
            return model.predict_many(events)

        return step

    return create_step
