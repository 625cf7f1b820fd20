import random

from drumlin.models.fields.flattening import flatten_event
from drumlin.models.fields.value_table import ValueTable


def generate_events():
    rng = random.Random(0)
    choices = [None, 1, "a", [1, 2], {}, {"b": 2.5}, {"b": {"c": True}}]
    return [{key: rng.choice(choices) for key in rng.sample("xyZ", rng.randrange(4))} for _ in range(200)]


def test_columns_keep_the_order_of_events_of_any_shape():
    events = list(map(flatten_event, generate_events()))
    table = ValueTable(iter(events))
    assert [path for path in table if len(path) == 1] == [("x",), ("y",), ("Z",)]
    for path, values in table.items():
        assert values == [event[path] for event in events if path in event]
        assert table.get_aligned_column(path) == [event.get(path) for event in events]


def test_wide_events_are_skipped_unless_their_fields_are_rare(monkeypatch):
    monkeypatch.setattr("drumlin.models.fields.value_table.MAX_VALUES", 500)
    table = ValueTable([{("a",): 1, ("b",): 2}] * 900 + [{("a",): 1, ("late",): 3}] * 100)
    assert (table.event_count, table.skipped_count) == (350, 650)
    assert table.get_aligned_column(("late",)) == [None] * 250 + [3] * 100
