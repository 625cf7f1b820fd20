"""Prediction and the scatter, on a model that the command line learned."""

import itertools
import json
import math

import numpy as np
import pytest

from drumlin.models.projection import compute_silhouette
from drumlin.service import demo
from drumlin.service.api import result_cache
from drumlin.service.api.errors import MAX_BODY_BYTES
from drumlin.service.api.inference_routes import MAX_EXPLAINED_EVENTS, MAX_REQUEST_EVENTS
from drumlin.service.storage import heartbeats
from tests.service.api.serving import ApiServer, learn_events, learn_file

MODEL_PATH = "/v1/models/payments"


def test_centers_are_predicted_as_their_clusters_and_nothing_is_learned(payments_api):
    before = payments_api.client.get(f"{MODEL_PATH}/clusters").json()
    centers = [cluster["center"] for cluster in before["clusters"]]
    list_response = payments_api.client.post(f"{MODEL_PATH}/predict", json=centers)
    assert [body["cluster"] for body in list_response.json()] == [
        cluster["id"] for cluster in before["clusters"]
    ]
    assert list_response.headers["Drumlin-Events"] == "5000"
    outliers = [event | {"new": 1, "amount": 1e7} for event in itertools.islice(demo.events(1), 2000)]
    assert len(payments_api.client.post(f"{MODEL_PATH}/predict", json=outliers).json()) == 2000
    assert [
        payments_api.client.post(f"{MODEL_PATH}/predict", json=item).json() for item in centers
    ] == list_response.json()
    assert payments_api.client.get(f"{MODEL_PATH}/clusters").json() == before


def test_stale_model_answers_only_for_clusters_that_have_not_changed(writable_api, tmp_path, monkeypatch):
    monkeypatch.setattr(result_cache, "MAX_WAIT_SECONDS", -1.0)
    monkeypatch.setattr(result_cache, "MAX_STALENESS_SECONDS", math.inf)
    monkeypatch.setattr(result_cache, "MAX_REFRESH_DUTY_CYCLE", 1e-12)

    def predict(event):
        response = writable_api.client.post(f"{MODEL_PATH}/predict", json=event)
        return response.json()["cluster"], response.headers["Drumlin-Time"]

    clusters = writable_api.client.get(f"{MODEL_PATH}/clusters").json()["clusters"]
    centers = {cluster["id"]: cluster["center"] for cluster in clusters}
    _, first_time = predict(centers[0])
    cut = ["--target-clusters", str(len(centers) - 1), "--report-every", "1000"]
    learn_events(itertools.islice(demo.events(), 5000), tmp_path / "state.db", "payments", *cut)
    monkeypatch.setattr(heartbeats, "_classify_state", lambda alive: "running")
    survivor, retired = writable_api.client.get(f"{MODEL_PATH}/changes").json()["changes"][-1]["clusters"]
    unchanged = min(centers.keys() - {survivor, retired})
    assert predict(centers[unchanged]) == (unchanged, first_time)
    assert predict(centers[retired])[0] == survivor


def test_request_is_parsed_as_leniently_as_stream(payments_api):
    event = next(demo.events()) | {"gap": float("nan"), "note": "cut \ud83d"}
    assert (
        payments_api.client.post(f"{MODEL_PATH}/predict", content=json.dumps([event])).json()[0]["cluster"]
        >= 0
    )


def test_envelopes_and_batches_are_unwrapped(payments_api):
    def predict(body):
        return payments_api.client.post(f"{MODEL_PATH}/predict", json=body).json()

    events = list(itertools.islice(demo.events(), 3))
    changes = [{"op": "d", "before": event, "after": None} for event in events]
    assert predict(changes) == predict({"Records": changes}) == predict(events)
    assert predict(changes[0]) == predict(events[0])


def test_unusable_event_keeps_its_index(payments_api):
    event = next(demo.events())
    first, empty, scalar, last = payments_api.client.post(
        f"{MODEL_PATH}/predict", json=[event, {}, 5, event]
    ).json()
    assert first == last and first["cluster"] >= 0
    assert empty["cluster"] == scalar["cluster"] == -1
    assert scalar["rejected"] and "no usable value" in empty["rejected"]
    assert payments_api.client.post(f"{MODEL_PATH}/predict", json=[]).json() == []


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"", 400, "JSON"),
        (b"{", 400, "JSON"),
        (b'"text"', 400, "object"),
        (b'{"\xff": 1}', 400, "JSON"),
        (b"[" * 100_000, 400, "JSON"),
        (json.dumps([{}] * (MAX_REQUEST_EVENTS + 1)).encode(), 413, "10,000 events"),
        (b" " * (MAX_BODY_BYTES + 1), 413, "8 MiB"),
    ],
    ids=["empty", "truncated", "no object", "not UTF-8", "too deep", "too many", "too large"],
)
def test_invalid_body_is_rejected_with_cause(payments_api, body, status, cause):
    response = payments_api.client.post(f"{MODEL_PATH}/predict", content=body)
    assert response.status_code == status
    assert cause in response.json()["error"]


def test_chunked_body_is_size_limited(payments_api):
    chunks = itertools.repeat(b" " * (1 << 20), (MAX_BODY_BYTES >> 20) + 1)
    assert payments_api.client.post(f"{MODEL_PATH}/predict", content=chunks).status_code == 413


def test_explanation_names_planted_field_first(payments_api):
    path, event = f"{MODEL_PATH}/predict?explain=true", next(demo.events())
    usual, outlier = payments_api.client.post(path, json=[event, event | {"distance_km": 1e6}]).json()
    assert usual["cluster"] >= 0 and usual["explanation"]
    assert outlier["cluster"] == -1
    assert {"field": "distance_km", "value": 1e6}.items() <= outlier["explanation"][0].items()
    assert "explanation" not in payments_api.client.post(f"{MODEL_PATH}/predict", json=event).json()
    assert payments_api.client.post(path, json=[event] * (MAX_EXPLAINED_EVENTS + 1)).status_code == 413


def test_tree_holds_each_live_cluster_under_its_current_name(writable_api):
    def list_names(node):
        return (
            [node["name"]]
            if node["live"]
            else [name for item in node["children"] for name in list_names(item)]
        )

    assert list_names(writable_api.client.get(f"{MODEL_PATH}/tree").json()["root"]) == [None] * 3
    writable_api.client.patch(f"{MODEL_PATH}/clusters/0", json={"name": "coffee"})
    assert "coffee" in list_names(writable_api.client.get(f"{MODEL_PATH}/tree").json()["root"])


def test_scatter_separates_clusters(payments_api):
    scatter = payments_api.client.get(f"{MODEL_PATH}/scatter").json()
    ids = {cluster["id"] for cluster in payments_api.client.get(f"{MODEL_PATH}/clusters").json()["clusters"]}
    assert {ellipse["cluster"] for ellipse in scatter["ellipses"]} == ids
    points = np.array(scatter["points"])
    assert compute_silhouette(points[:, :2], points[:, 2].astype(int)) > 0.8


def test_selected_fields_have_ticks_in_original_units(payments_api):
    scatter = payments_api.client.get(
        f"{MODEL_PATH}/scatter", params={"x": "amount", "y": "distance_km"}
    ).json()
    coordinates, amounts = np.array(scatter["x"]["ticks"]).T
    centers = sorted(
        np.exp(np.interp(item["center"][0], coordinates, np.log(amounts))) for item in scatter["ellipses"]
    )
    assert centers == pytest.approx([demo.COFFEE[0], demo.SHOPPING[0], demo.TRAVEL[0]], rel=0.2)


@pytest.mark.parametrize(("query", "cause"), [("x=amount", "both"), ("x=amount&y=height", "'height'")])
def test_invalid_axis_selection_is_reported(payments_api, query, cause):
    response = payments_api.client.get(f"{MODEL_PATH}/scatter?{query}")
    assert response.status_code == 400
    assert cause in response.json()["error"]


def test_single_field_gets_random_y_coordinates(tmp_path):
    random = np.random.default_rng(0)
    np.savetxt(tmp_path / "m.csv", random.normal(random.choice([0, 12], 1500)), header="level", comments="")
    learn_file(tmp_path / "m.csv", tmp_path / "state.db")
    with ApiServer(tmp_path / "state.db") as api:
        scatter = api.client.get("/v1/models/m/scatter").json()
    assert (scatter["x"]["label"], len(scatter["ellipses"])) == ("level", 2)
    assert scatter["x"]["ticks"] and np.std([y for _, y, _ in scatter["points"]]) > 0.5
