import uuid

import numpy as np
import pytest

from drumlin.models.fields import FieldOptions, NoUsableFieldsError, Schema
from drumlin.models.fields.flattening import flatten_event
from drumlin.models.fields.time_parsing import parse_time
from drumlin.models.fields.value_parsing import parse_number

N_EVENTS = 1000


def infer_schema(options=None, **columns):
    lists = {name: np.asarray(v).tolist() if isinstance(v, np.ndarray) else v for name, v in columns.items()}
    events = [flatten_event(dict(zip(lists, row, strict=True))) for row in zip(*lists.values(), strict=True)]
    return Schema.from_events(events, options or FieldOptions())


def infer_role(name, values):
    schema = infer_schema(other=np.random.default_rng(9).normal(size=len(values)), **{name: values})
    return next(field.role for field in schema.fields if field.name == name)


def draw_blobs(rng, centers, spread):
    return rng.choice(centers, N_EVENTS) + rng.normal(0, spread, N_EVENTS)


CASES = {
    "normal": ("x", "number", lambda rng: rng.normal(size=N_EVENTS)),
    "uniform": ("x", "number", lambda rng: rng.uniform(0, 100, N_EVENTS)),
    "far from the origin": ("x", "number", lambda rng: draw_blobs(rng, [0, 10], 0.5) + 1.8e9),
    "blobs over orders of size": ("x", "number", lambda rng: draw_blobs(rng, [2, 10, 100, 1000, 1005], 0.3)),
    "a small far blob": ("x", "number", lambda rng: draw_blobs(rng, [5] * 30 + [900], 1)),
    "integer coordinates": (
        "x",
        "number",
        lambda rng: draw_blobs(rng, rng.uniform(1e5, 9e5, 15), 2e4).round(),
    ),
    "sorted measurements": ("x", "number", lambda rng: np.sort(rng.normal(size=N_EVENTS))),
    "sorted blobs": ("x", "number", lambda rng: np.sort(draw_blobs(rng, [-9, 0, 9], 1))),
    "random walk": ("x", "number", lambda rng: np.cumsum(rng.normal(size=N_EVENTS)) - 100),
    "numbers as text": ("x", "number", lambda rng: [f"{v:.3f}" for v in rng.normal(size=N_EVENTS)]),
    "numbers with a unit": ("x", "number", lambda rng: [f"{v:.1f} kg" for v in rng.normal(70, 5, N_EVENTS)]),
    "log-normal": ("x", "amount", lambda rng: rng.lognormal(3, 1, N_EVENTS)),
    "pareto": ("x", "amount", lambda rng: rng.pareto(1.5, N_EVENTS) + 1),
    "bytes": ("x", "amount", lambda rng: rng.lognormal(8, 1.5, N_EVENTS).round()),
    "amounts with refunds": (
        "x",
        "amount",
        lambda rng: rng.lognormal(3, 1.2, N_EVENTS) * rng.choice([1] * 19 + [-1], N_EVENTS),
    ),
    "amounts with zeros": (
        "x",
        "amount",
        lambda rng: rng.lognormal(3, 1, N_EVENTS) * rng.integers(0, 2, N_EVENTS),
    ),
    "the hour as it passes": ("order_hour", "timestamp", lambda rng: np.arange(N_EVENTS) // 400 + 9),
    "a weekday that has yet to pass": ("dayOfWeek", "timestamp", lambda rng: np.full(N_EVENTS, 3)),
    "hours in no order": ("pickup_hour", "count", lambda rng: rng.integers(24, size=N_EVENTS)),
    "poisson": ("x", "count", lambda rng: rng.poisson(3, N_EVENTS)),
    "counts with a hole": ("x", "count", lambda rng: rng.choice([0, 0, 0, 1, 2, 3, 4, 8], N_EVENTS)),
    "line items": ("x", "count", lambda rng: [[{"sku": 1}] * k for k in rng.poisson(3, N_EVENTS)]),
    "booleans": ("x", "flag", lambda rng: rng.random(N_EVENTS) < 0.3),
    "zero or one": ("x", "flag", lambda rng: rng.integers(0, 2, N_EVENTS)),
    "yes or no": ("x", "flag", lambda rng: rng.choice(["Yes", "no"], N_EVENTS)),
    "words": ("x", "category", lambda rng: rng.choice(["a", "b", "c"], N_EVENTS)),
    "generations": ("x", "category", lambda rng: rng.choice(["3G", "4G", "5G"], N_EVENTS)),
    "statuses": ("x", "category", lambda rng: rng.choice([200, 404, 500], N_EVENTS)),
    "price list": ("x", "category", lambda rng: rng.choice([4.99, 9.99, 49.99], N_EVENTS)),
    "coarse sensor": ("x", "number", lambda rng: rng.choice([20.1, 20.2, 20.3], N_EVENTS)),
    "a few stores": ("storeId", "category", lambda rng: rng.integers(1, 6, N_EVENTS)),
    "tags": (
        "x",
        "tags",
        lambda rng: [rng.choice(list("abcde"), k).tolist() for k in rng.integers(0, 4, N_EVENTS)],
    ),
    "embedding": ("x", "vector", lambda rng: rng.normal(size=(N_EVENTS, 12))),
    "iso times": (
        "x",
        "timestamp",
        lambda rng: [f"2024-03-{d:02}T10:00:00Z" for d in rng.integers(1, 29, N_EVENTS)],
    ),
    "dates": ("x", "timestamp", lambda rng: [f"{d}/03/2024" for d in rng.integers(1, 29, N_EVENTS)]),
    "server log times": (
        "x",
        "timestamp",
        lambda rng: [f"10/Oct/2000:13:55:{n % 60:02} -0700" for n in range(N_EVENTS)],
    ),
    "rising epoch": ("x", "timestamp", lambda rng: 1.7e12 + np.cumsum(rng.exponential(50, N_EVENTS))),
    "named epoch": ("createdAt", "timestamp", lambda rng: rng.integers(1.6e9, 1.7e9, N_EVENTS)),
    "uuids": ("x", "identifier", lambda rng: [str(uuid.UUID(bytes=rng.bytes(16))) for _ in range(N_EVENTS)]),
    "named id": ("user_id", "identifier", lambda rng: rng.integers(0, 10**6, N_EVENTS)),
    "shuffled row numbers": ("x", "identifier", lambda rng: rng.permutation(N_EVENTS)),
    "postcodes": ("x", "identifier", lambda rng: [f"{v:05}" for v in rng.integers(0, 30_000, N_EVENTS)]),
    "row numbers": ("x", "counter", lambda rng: np.arange(N_EVENTS)),
    "running total": ("x", "counter", lambda rng: np.cumsum(rng.exponential(3, N_EVENTS))),
    "offsets of partitions": (
        "x",
        "counter",
        lambda rng: np.arange(N_EVENTS) % 200 + np.arange(N_EVENTS) // 200 * 7919,
    ),
    "sentences": (
        "x",
        "text",
        lambda rng: [" ".join(rng.choice(list("abcdefgh"), 7)) for _ in range(N_EVENTS)],
    ),
    "one word": ("x", "constant", lambda rng: ["prod"] * N_EVENTS),
    "one number": ("x", "constant", lambda rng: [3.5] * N_EVENTS),
}


@pytest.mark.parametrize("case", CASES)
def test_role_is_inferred(case):
    name, role, generate_values = CASES[case]
    assert [infer_role(name, generate_values(np.random.default_rng(seed))) for seed in range(3)] == [role] * 3


def test_a_counter_for_each_device_is_not_encoded():
    rng = np.random.default_rng(0)
    devices = rng.integers(0, 20, N_EVENTS)
    totals = rng.uniform(0, 1e6, 20)[devices] + np.arange(N_EVENTS)
    schema = infer_schema(device=[f"d{n}" for n in devices], odometer=totals, x=rng.normal(size=N_EVENTS))
    assert [column.name for column in schema.columns] == ["x"]


def draw_two_groups(rng):
    group = rng.integers(0, 2, N_EVENTS)
    return group, group * 8 + rng.normal(size=N_EVENTS)


def test_only_categories_that_depend_on_a_group_get_columns():
    rng = np.random.default_rng(0)
    group, x = draw_two_groups(rng)
    country = rng.choice(["US", "DE", "FR"], N_EVENTS)
    schema = infer_schema(
        x=x,
        channel=np.where(rng.random(N_EVENTS) < 0.9, group, 1 - group).astype(bool),
        session=[None if g else v for g, v in zip(group, rng.normal(size=N_EVENTS), strict=True)],
        sparse=[None if v < 0.3 else v for v in rng.random(N_EVENTS)],
        colour=rng.choice(list("rgb"), N_EVENTS),
        country=country,
        currency=np.where(country == "US", "USD", "EUR"),
    )
    assert {c.name for c in schema.columns} == {"x", "channel", "session", "session is missing", "sparse"}


@pytest.mark.parametrize("n", [30, 200, 1000])
def test_independent_categories_get_no_columns(n):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        categories = {f"c{k}": rng.choice(list("abcdefgh")[:k], n) for k in range(2, 9)}
        assert [c.name for c in infer_schema(x=rng.normal(size=n), **categories).columns] == ["x"]


def test_categories_count_when_the_numbers_are_noise_or_absent():
    rng = np.random.default_rng(0)
    group = rng.integers(0, 2, N_EVENTS)
    pair = {"channel": np.array(["pos", "api"])[group], "os": np.array(["ios", "linux"])[group]}
    with_noise = infer_schema(x=rng.normal(size=N_EVENTS), colour=rng.choice(list("rgb"), N_EVENTS), **pair)
    assert {column.field for column in with_noise.columns} == {"x", "channel", "os"}
    assert {column.field for column in infer_schema(colour=rng.choice(list("rgb"), N_EVENTS)).columns} == {
        "colour"
    }


def test_options_override_what_is_inferred():
    rng = np.random.default_rng(0)
    columns = {
        "n": np.arange(N_EVENTS),
        "zone": rng.integers(0, 9, N_EVENTS),
        "user": [{"age": v, "height": 2 * v} for v in rng.normal(size=N_EVENTS)],
    }

    def get_roles(**options):
        return {
            f.name: str(f.role)
            for f in infer_schema(FieldOptions(**options), **columns).fields
            if f.converter
        }

    assert get_roles(ignore=["user"]) == {"zone": "count"}
    assert get_roles(features=["n", "user"], ignore=["user.age"]) == {"n": "number", "user.height": "number"}
    assert get_roles(roles={"zone": "category", "user.age": "identifier"}) == {
        "zone": "category",
        "user.height": "number",
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": ["amont"]}, "did you mean 'amount'"),
        ({"ignore": ["Amount"]}, "did you mean 'amount'"),
        ({"ignore": ["dya"]}, "did you mean 'day'"),
        ({"by": "tenant"}, "no event has a field 'tenant'"),
        ({"time_field": "day"}, "names no single moment"),
        ({"ignore": ["amount"]}, "no field can be clustered on: 'amount' .ignored., 'day' .timestamp."),
    ],
)
def test_invalid_options_raise_with_the_field_name(options, message):
    with pytest.raises(NoUsableFieldsError, match=message):
        infer_schema(FieldOptions(**options), amount=[1.5, 2.5, 0.1], day=["01/02/2024"] * 3)


def test_last_key_of_a_nested_field_suggests_its_whole_name():
    with pytest.raises(NoUsableFieldsError, match=r"did you mean 'client\.zone'"):
        infer_schema(FieldOptions(ignore=["zone"]), amount=[1.5, 2.5, 0.1], client=[{"zone": "a"}] * 3)


def test_an_unknown_role_raises():
    with pytest.raises(ValueError, match="'colour', given for 'x', is not a role"):
        FieldOptions(roles={"x": "colour"})


def test_na_is_missing_except_among_codes():
    schema = infer_schema(region=["EU", "NA", "APAC"] * 9, deck=["top", "NA", "low"] * 9)
    assert [sorted(field.converter.labels) for field in schema.fields] == [
        ["low", "top"],
        ["APAC", "EU", "NA"],
    ]


@pytest.mark.parametrize(
    ("text", "mark", "expected"),
    [
        (" 12 ", ".", (12, "")),
        ("1,234.5", ".", (1234.5, "")),
        ("1.234,5", ",", (1234.5, "")),
        ("1\u00a0234,5", ",", (1234.5, "")),
        ("1.234", ",", (1234, "")),
        ("\u22120.5", ".", (-0.5, "")),
        ("0.5-", ".", (-0.5, "")),
        ("($1,000)", ".", (-1000, "$")),
        ("12 %", ".", (12, "%")),
        ("1,5", ".", None),
        ("10.0.0.1", ".", None),
        ("2024-01-01", ".", None),
        ("about 5", ".", None),
    ],
)
def test_parse_number_accepts_locale_formats(text, mark, expected):
    assert parse_number(text, mark) == expected


@pytest.mark.parametrize(
    "text",
    ["2024-03-15T10:00:00Z", "2024-03-15 10:00:00", "2024-03-15T15:30:00+0530", "15/Mar/2024:03:00:00 -0700"],
)
def test_parse_time_accepts_unambiguous_formats(text):
    assert parse_time(text, 1.0) == 1_710_496_800


def test_redundant_categories_get_no_columns_if_a_number_is_multimodal():
    rng = np.random.default_rng(0)
    country = rng.choice(["US", "DE", "FR"], N_EVENTS)
    schema = infer_schema(
        x=draw_two_groups(rng)[1], country=country, currency=np.where(country == "US", "USD", "EUR")
    )
    assert [column.name for column in schema.columns] == ["x"]


def test_fields_specific_to_an_event_type_get_missing_value_indicators():
    rng = np.random.default_rng(0)
    kind = rng.choice(["view", "buy"], N_EVENTS)
    price, seconds = (np.where(kind == name, rng.normal(size=N_EVENTS), None) for name in ("buy", "view"))
    names = {column.name for column in infer_schema(kind=kind, price=price, seconds=seconds).columns}
    assert {"price is missing", "seconds is missing"} < names
    assert len(names) == 5


def test_a_renamed_field_or_an_optional_object_gets_no_missing_value_indicator():
    rng = np.random.default_rng(0)
    old, new = (
        np.where((np.arange(N_EVENTS) < 500) == is_first_half, rng.normal(size=N_EVENTS), None)
        for is_first_half in (True, False)
    )
    geo = [
        None if is_missing else {"lat": rng.normal(), "lon": rng.normal()}
        for is_missing in rng.random(N_EVENTS) < 0.3
    ]
    assert len(infer_schema(old=old, new=new, geo=geo).columns) == 4


@pytest.mark.parametrize(
    ("value", "center", "is_missing"),
    [(-999, 20, True), (-9999.9, 20, True), (65535, 20, True), (999, 20, False), (-999, -990, False)],
)
def test_a_distant_sentinel_is_read_as_missing(value, center, is_missing):
    rng = np.random.default_rng(0)
    schema = infer_schema(
        x=np.where(rng.random(N_EVENTS) < 0.05, value, rng.normal(center, 3, N_EVENTS)),
        y=rng.normal(size=N_EVENTS),
    )
    schema = Schema.from_state(schema.to_state())
    encoded = schema.encode_batch(schema.build_batch([{("x",): value, ("y",): 0}]), learning=False)
    assert np.isnan(encoded.matrix[0, 0]) == is_missing
    assert ("taken as missing" in schema.fields[0].reason) == is_missing
