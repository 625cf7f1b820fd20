"""The routes that respond from views."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from drumlin.service.api.compact_view import MAX_TIMELINE_CLUSTERS
from drumlin.service.core.ports import Table
from drumlin.service.core.reporting.views import Moment
from tests.service.api.serving import ApiServer, create_alert, create_change, create_cluster


@pytest.mark.parametrize(
    "route", ["clusters", "clusters/0", "peaks", "tendency", "changes", "alerts", "history"]
)
def test_response_states_its_commit_and_follows_commits(api, route):
    for events in (100, 200):
        api.publish_view(events=events, positions={3: events + 1}, time=1234.5, clusters=[create_cluster(0)])
        body = api.client.get(f"/v1/models/m/{route}").json()
        expected = {"model": "m", "events": events, "positions": {"3": events + 1}, "time": 1234.5}
        assert expected.items() <= body.items()


def test_model_without_verdict_is_undetermined(api):
    api.publish_view(warming_up=True)
    body = api.client.get("/v1/models/m/tendency").json()
    assert (body["verdict"], body["p_value"]) == ("undetermined", None)


def test_retired_id_resolves_to_successor(api):
    changes = [
        create_change(0, "split", (1, 4)),
        create_change(1, "merged", (2, 3)),
        create_change(2, "merged", (1, 2)),
        create_change(3),
    ]
    api.publish_view(
        clusters=[create_cluster(1), create_cluster(4, [1])], successors={3: 2, 2: 1}, changes=changes
    )
    body = api.client.get("/v1/models/m/clusters/3").json()
    assert (body["id"], body["status"], body["description"]) == (1, "live", "x about 1")
    assert (body["absorbed"], body["children"]) == ([2, 3], [4])
    assert [report["number"] for report in body["changes"]] == [0, 1, 2]


def test_vanished_cluster_differs_from_unknown_id(api):
    api.publish_view(dormant=[5])
    assert api.client.get("/v1/models/m/clusters/5").json()["status"] == "vanished"
    assert api.client.get("/v1/models/m/clusters/6").status_code == 404


@pytest.mark.parametrize(("route", "create_report"), [("changes", create_change), ("alerts", create_alert)])
@pytest.mark.parametrize("limit", [1, 3, 7, 8])
def test_pagination_returns_each_report_once(api, route, create_report, limit):
    numbers = [0, 2, 3, 7, 8, 20, 21]
    api.publish_view(**{route: [create_report(number) for number in numbers]})
    actual_numbers, after = [], -1
    while after is not None:
        page = api.client.get(f"/v1/models/m/{route}", params={"after": after, "limit": limit}).json()
        assert 0 < len(page[route]) <= limit
        actual_numbers += [report["number"] for report in page[route]]
        after = page["next_after"]
    assert actual_numbers == numbers


def test_every_key_is_listed_under_usable_name(api):
    keys = ["a/b", "50%", "..", "ü ?#", 'q"\n\\']
    for key in keys:
        api.publish_view(key=key, events=len(key))
    first = api.client.get("/v1/models", params={"limit": 3}).json()
    second = api.client.get("/v1/models", params={"after": first["next_after"]}).json()
    listed = first["models"] + second["models"]
    assert (first["total"], second["next_after"]) == (len(keys), None)
    assert sorted(model["key"] for model in listed) == sorted(keys)
    for model in listed:
        assert api.client.get(f"/v1/models/{model['name']}/clusters").json()["events"] == len(model["key"])


@pytest.mark.parametrize(
    ("search", "expected_keys"),
    [("BERLIN", ["Berlin/1", "Berlin/2", "berlin-3"]), ("n/2", ["Berlin/2"]), ("köln", ["Köln"]), (".*", [])],
)
def test_search_is_paged_and_matches_unescaped_keys_in_any_case(api, search, expected_keys):
    for key in ("Berlin/1", "Köln", "berlin-3", "Berlin/2"):
        api.publish_view(key=key)
    actual_keys, after = [], ""
    while after is not None:
        page = api.client.get("/v1/models", params={"search": search, "after": after, "limit": 2}).json()
        assert page["total"] == len(expected_keys)
        actual_keys += [model["key"] for model in page["models"]]
        after = page["next_after"]
    assert actual_keys == expected_keys


def test_runs_are_listed_latest_first_with_busiest_key(api):
    api.publish_view("a", time=1.0)
    api.publish_view("b", by="shop", rejected=9)
    api.publish_view("b", by="shop", key="quiet", events=1)
    api.publish_view("b", by="shop", key="rush", events=5)
    runs = api.client.get("/v1/runs").json()["runs"]
    assert [run["default_model"]["name"] for run in runs] == ["b:rush", "a"]


@pytest.mark.parametrize(
    ("excluded", "expected_numbers"),
    [
        ([], [6, 5, 4, 2, 1]),
        (["idle"], [6, 5, 2, 1]),
        (["change", "idle"], [2]),
        (["alert", "merged"], [6, 1]),
    ],
)
def test_history_is_paged_newest_first(api, excluded, expected_numbers):
    api.publish_view(
        changes=[create_change(1), create_change(5, "merged", (0, 1)), create_change(6)],
        alerts=[create_alert(2, "structure_lost"), create_alert(4)],
    )
    parameters = {"exclude": excluded, "limit": 2}
    pages = [api.client.get("/v1/models/m/history", params=parameters).json()]
    while (before := pages[-1]["next_before"]) is not None:
        pages.append(api.client.get("/v1/models/m/history", params=parameters | {"before": before}).json())
    assert [report["number"] for page in pages for report in page["reports"]] == expected_numbers
    assert {page["total"] for page in pages} == {len(expected_numbers)}


def test_compact_timeline_keeps_large_clusters_of_any_time_and_sums_others(api):
    small_shares = dict.fromkeys(range(100), 0.005)
    api.publish_view(timeline=[Moment(1.0, 1, small_shares | {100: 0.4}), Moment(2.0, 2, small_shares)])
    view = api.client.get("/v1/models/m/overview", params={"compact": True}).json()["view"]
    first, last = (moment["shares"] for moment in view["timeline"])
    assert (first["100"], len(first)) == (0.4, MAX_TIMELINE_CLUSTERS + 1)
    assert [sum(first.values()), sum(last.values())] == pytest.approx([0.9, 0.5])


@pytest.mark.parametrize(
    ("method", "path", "status", "cause"),
    [
        ("GET", "/v1/models/other/clusters", 404, "'other'"),
        ("GET", "/v1/models/m/clusters/9", 404, "cluster 9"),
        ("GET", "/v1/models/m/changes?limit=0", 400, "limit"),
        ("GET", "/v1/models/m/changes?after=soon", 400, "after"),
        ("GET", "/v1/models/m/predict", 405, "GET"),
        ("GET", "/nowhere", 404, "no such path"),
        ("GET", "/static/..%2Fapp.py", 404, "no such path"),
    ],
)
def test_errors_are_json_with_cause(api, method, path, status, cause):
    api.publish_view()
    response = api.client.request(method, path)
    assert response.status_code == response.json()["status"] == status
    assert cause in response.json()["error"]


def test_corrupt_view_is_reported_and_hides_no_other_model(api):
    api.publish_view("good")
    api.write_entry("m", Table.VIEWS, "", b"not a view")
    response = api.client.get("/v1/models/m/clusters")
    assert response.status_code == 503
    assert "'m'" in response.json()["error"]
    assert [model["name"] for model in api.client.get("/v1/models").json()["models"]] == ["good"]
    assert scrape_metrics(api)["drumlin_clusters", "", "good"] == 0


def scrape_metrics(api):
    families = text_string_to_metric_families(api.client.get("/metrics").raise_for_status().text)
    return {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in families
        for sample in family.samples
    }


def test_metrics_cover_view_and_workers_with_escaped_keys(api):
    key = 'x"} 1\nforged{a="\\'
    api.publish_view(key=key, events=900, rejected=4, n_clusters=3)
    api.publish_heartbeat()
    samples = scrape_metrics(api)
    assert {
        ("drumlin_events_total", key, "m"): 900,
        ("drumlin_rejected_total", key, "m"): 4,
        ("drumlin_clusters", key, "m"): 3,
        ("drumlin_verdict", key, "m", "undetermined"): 1,
        ("drumlin_verdict", key, "m", "clustered"): 0,
        ("drumlin_events_per_second", "m"): 250,
        ("drumlin_lag_events", "m"): 7,
        ("drumlin_outbox_bytes", "m"): 90,
        ("drumlin_source_up", "m"): 1,
    }.items() <= samples.items()
    assert samples["drumlin_commit_age_seconds", "m"] >= 0
    assert all(name.startswith("drumlin_") for name, *_ in samples)


def test_name_is_served_at_once_and_stays_text_in_metrics(api):
    name = 'a"} 1 <b>\\'
    api.publish_view(key="k", clusters=[create_cluster(1), create_cluster(2)], successors={3: 1})
    renamed = api.client.patch("/v1/models/m:k/clusters/3", json={"name": name}).json()
    assert (renamed["id"], renamed["name"]) == (1, name)
    assert [item.get("name") for item in api.client.get("/v1/models/m:k/clusters").json()["clusters"]] == [
        name,
        None,
    ]
    assert {labels: value for labels, value in scrape_metrics(api).items() if "_cluster_" in labels[0]} == {
        ("drumlin_cluster_events", "1", "k", "m", name): 100,
        ("drumlin_cluster_share", "1", "k", "m", name): 0.5,
    }
    assert api.client.patch("/v1/models/m:k/clusters/1", json={"name": None}).json()["name"] is None


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("m/clusters/9", {"name": "a"}, 404, "9"),
        ("other/clusters/0", {"name": "a"}, 404, "'other'"),
        ("m/clusters/0", {"name": "a" * 101}, 400, "100"),
        ("m/clusters/0", {"name": "a\nb"}, 400, "control"),
        ("m/clusters/0", {"name": 5}, 400, "name"),
        ("m/clusters/0", {"nmae": "a"}, 400, "nmae"),
        ("m/clusters/0", {}, 400, "name"),
    ],
)
def test_invalid_rename_is_rejected_with_cause(api, path, body, status, cause):
    api.publish_view(clusters=[create_cluster(0)])
    response = api.client.patch(f"/v1/models/{path}", json=body)
    assert response.status_code == status
    assert cause in response.json()["error"]


def test_readiness_follows_source(api):
    api.publish_view()
    for is_source_reachable, status in [(True, 200), (False, 503), (True, 200)]:
        api.publish_heartbeat(is_source_reachable=is_source_reachable)
        assert api.client.get("/readyz").status_code == status


def test_readiness_and_queries_follow_store(start_redis):
    redis = start_redis(password="a-secret", config={"appendonly": "yes", "appendfsync": "always"})
    with ApiServer(redis.url) as api:
        api.publish_view(events=5)
        redis.kill()
        for path in ("/readyz", "/v1/models/m/clusters"):
            response = api.client.get(path)
            assert response.status_code == 503
            assert "a-secret" not in response.text
        assert api.client.get("/healthz").status_code == 200
        assert scrape_metrics(api) == {("drumlin_store_up",): 0}
        redis.start()
        assert api.client.get("/readyz").status_code == 200
        assert api.client.get("/v1/models/m/clusters").json()["events"] == 5
