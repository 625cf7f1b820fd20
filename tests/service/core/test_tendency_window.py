from itertools import pairwise

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from drumlin.models.persistence import codec
from drumlin.service.core.tendency_window import TendencyWindow


def generate_rows(start, stop, width=1):
    return np.repeat(np.arange(start, stop, dtype=float)[:, None], width, axis=1)


def sample_stream(count, width=1):
    window = TendencyWindow()
    for start in range(0, count, 10_000):
        window.add_rows(
            generate_rows(start, min(count, start + 10_000), width), [f"x{column}" for column in range(width)]
        )
    return window.take_sample().rows[:, 0]


def test_small_period_is_kept_complete():
    np.testing.assert_array_equal(sample_stream(4000), np.arange(4000))


def test_large_period_is_sampled_uniformly_in_order_without_aliasing():
    sample = sample_stream(1_000_000)
    assert (np.diff(sample) > 0).all()
    for bins in (sample // 100_000, sample % 8):
        counts = np.bincount(bins.astype(int))
        assert counts.min() > 0.9 * counts.mean()


def test_sample_grows_with_stream_up_to_limit():
    sizes = [len(sample_stream(count)) for count in (20_000, 150_000, 3_000_000)]
    assert 2000 < sizes[0] < sizes[1] < sizes[2] < 34_000
    assert 200 < len(sample_stream(20_000, width=500)) < 600


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 90_000), max_size=8), st.integers(-5, 5))
def test_sample_is_independent_of_batches_and_restarts(boundaries, seed):
    def serialize_window(boundaries):
        window = TendencyWindow(seed)
        edges = sorted({0, 50_000, 90_000, *boundaries})
        for start, stop in pairwise(edges):
            width = 2 if stop <= 50_000 else 50
            window.add_rows(generate_rows(start, stop, width), [f"x{column}" for column in range(width)])
            window = TendencyWindow.from_state(codec.loads(codec.dumps(window.to_state())))
        return codec.dumps(window.to_state())

    assert serialize_window(boundaries) == serialize_window([])


def test_samples_overlap_only_after_carry_over():
    window, samples = TendencyWindow(), []
    for start, stop in ((0, 120), (120, 240), (240, 600)):
        window.add_rows(generate_rows(start, stop), ["x"])
        assert window.new_event_count == stop - start
        samples.append(window.take_sample())
    assert [(item.is_carried_over, item.rows[0, 0], len(item.rows)) for item in samples] == [
        (True, 0, 120),
        (False, 0, 240),
        (False, 240, 360),
    ]


def test_taken_sample_excludes_later_events():
    rng, window = np.random.default_rng(0), TendencyWindow()
    window.add_rows(rng.normal(8 * rng.integers(2, size=(500, 1))), ["order.size"])
    sample = window.take_sample()
    window.add_rows(rng.normal(size=(500, 2)), ["order.size", "late"])
    assert sample.assess_tendency({"order.size": "size"}).fields == ["size"]
    assert window.take_sample().assess_tendency().verdict == "unclustered"


def test_report_counts_all_events_of_period():
    window = TendencyWindow()
    window.add_rows(np.random.default_rng(0).normal(size=(10_000, 1)), ["x"])
    report = window.take_sample().assess_tendency()
    assert report.n_independent < 5000
    assert report.n_events == 10_000


def test_empty_window_is_undetermined():
    window = TendencyWindow()
    assert window.take_sample().assess_tendency().verdict == "undetermined"
    window.add_rows(np.empty((300, 0)), [])
    assert window.take_sample().assess_tendency().verdict == "undetermined"


def test_window_of_embeddings_is_larger_and_is_stored_exactly():
    rows = np.random.default_rng(0).standard_normal((10_000, 256), np.float32).astype(np.float64)
    window, plain_window, columns = TendencyWindow(), TendencyWindow(), list(map(str, range(256)))
    window.add_rows(rows, columns, is_embedding=True)
    plain_window.add_rows(rows, columns)
    state = window.to_state()
    sample = window.take_sample()
    assert len(sample.rows) > 2000 > len(plain_window.take_sample().rows)
    assert state["rows"].dtype == np.float32
    assert np.array_equal(TendencyWindow.from_state(state).take_sample().rows, sample.rows)
