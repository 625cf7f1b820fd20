import asyncio
import contextlib
import select
import socket

import httpx
import pytest

from drumlin.service.api import serve_api
from drumlin.service.api.server import MAX_CONNECTIONS
from drumlin.service.core.errors import UsageError
from tests.service.api.serving import ApiServer, create_cluster


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:8080", 200),
        ("LOCALHOST", 200),
        ("127.0.0.1", 200),
        ("[::1]:8080", 200),
        ("foreign.example", 403),
        ("127.0.0.1.foreign.example", 403),
        ("localhost.foreign.example:8080", 403),
        ("[", 403),
        ("", 403),
    ],
)
def test_loopback_server_accepts_only_loopback_hosts(api, host, status):
    assert api.client.get("/v1/models", headers={"Host": host}).status_code == status


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Origin": "http://localhost:8080"}, 200),
        ({"Sec-Fetch-Site": "same-origin", "Origin": "https://proxy.example"}, 200),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Origin": "http://localhost:3000"}, 403),
        ({"Origin": "null"}, 403),
        (
            {"Host": "rebound.example", "Origin": "http://rebound.example", "Sec-Fetch-Site": "same-origin"},
            403,
        ),
    ],
)
def test_rename_is_accepted_only_from_own_origin(api, headers, status):
    api.publish_view(clusters=[create_cluster(0)])
    path = "/v1/models/m/clusters/0"
    response = api.client.patch(path, json={"name": "a"}, headers={"Host": "localhost:8080"} | headers)
    assert response.status_code == status
    assert api.client.get(path).json()["name"] == ("a" if status == 200 else None)


def test_token_protects_every_data_route(tmp_path):
    with ApiServer(tmp_path / "state.db", token="sesame") as api:
        api.publish_view()
        documented = api.client.get("/openapi.json").json()["paths"]
        protected_paths = [
            path.format(name="m", id=0) for path in documented if path not in ("/healthz", "/readyz")
        ]
        assert len(protected_paths) > 10
        for path in protected_paths:
            for authorization in ("", "Bearer", "Bearer sesam", "Basic sesame"):
                assert api.client.get(path, headers={"Authorization": authorization}).status_code == 401
        assert api.client.patch("/v1/models/m/clusters/0", json={"name": "a"}).status_code == 401
        assert api.client.get("/static/%2E%2E/v1/models").status_code in (401, 404)
        assert api.client.get("/v1/models", headers={"Authorization": "Bearer sesame"}).json()["total"] == 1
        for path in ("/", "/static/main.js", "/healthz", "/readyz"):
            assert api.client.get(path).status_code == 200


@pytest.mark.parametrize("token", [None, ""])
async def test_public_address_without_token_is_rejected_before_binding(token):
    with pytest.raises(UsageError, match="needs a token"):
        await serve_api(None, "0.0.0.0", 0, token, stop=asyncio.Event())


async def test_port_in_use_is_usage_error(api):
    with pytest.raises(UsageError, match=rf"127.0.0.1:{api.port}: address already in use"):
        await serve_api(None, "127.0.0.1", api.port, stop=asyncio.Event())


def test_content_security_policy_forbids_external_resources(api):
    assert "default-src 'self'" in api.client.get("/").headers["content-security-policy"]


@pytest.mark.parametrize(
    "sent",
    [b"", b"GET /hea", b"POST /v1/models/m/predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n"],
)
def test_idle_connections_do_not_block_probes(tmp_path, sent):
    with ApiServer(tmp_path / "state.db") as server, contextlib.ExitStack() as stack:
        server.publish_view()
        connections = []
        for _ in range(MAX_CONNECTIONS + 40):
            connections.append(stack.enter_context(socket.create_connection(("127.0.0.1", server.port))))
            connections[-1].sendall(sent)
        for route in ("/healthz", "/v1/models"):
            assert httpx.get(server.url + route, trust_env=False).status_code == 200
        assert select.select(connections[:40], [], [], 0)[0], "no connection was closed"
