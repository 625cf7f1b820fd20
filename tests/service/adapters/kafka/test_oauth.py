"""OAUTHBEARER logins on a real broker, with a loopback token endpoint that follows RFC 6749."""

import base64
import json
import logging
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
from aiokafka import errors

from drumlin.service.adapters.kafka.oauth import TokenProvider
from drumlin.service.core.errors import UnavailableError, UsageError
from testkit.servers.process import HOST
from tests.service.adapters.kafka.support import UNTIL_IDLE, create_filled_topic, read_topic
from tests.service.support import generate_blobs, run_worker

SECRET = "hunter2"


def create_token(lifetime=3600):
    claims = {"sub": "drumlin", "iat": int(time.time()) - 7200, "exp": int(time.time()) + lifetime}
    parts = (
        base64.urlsafe_b64encode(json.dumps(part).encode()).rstrip(b"=") for part in ({"alg": "none"}, claims)
    )
    return b".".join([*parts, b""]).decode()


class TokenHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        server.forms.append(parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        credentials = base64.b64decode(self.headers["Authorization"].removeprefix("Basic ")).decode()
        status, body = 401, {"error": "invalid_client", "error_description": credentials}
        if credentials == f"app:{SECRET}":
            server.tokens.append(create_token(server.lifetime))
            status, body = server.status, {"access_token": server.tokens[-1], "expires_in": server.lifetime}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def endpoint():
    with ThreadingHTTPServer((HOST, 0), TokenHandler) as server:
        server.forms, server.tokens, server.status, server.lifetime = [], [], 200, 3600
        server.options = {
            "oauth_token_url": f"http://{HOST}:{server.server_port}/token",
            "oauth_client_id": "app",
            "oauth_client_secret": SECRET,
        }
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def format_address(kafka, topic, options):
    query = "&".join(f"{name}={value}" for name, value in options.items())
    return f"kafka://{kafka.listeners['SASL_PLAINTEXT']}/{topic}?security_protocol=SASL_PLAINTEXT&{query}"


async def test_login_with_token_endpoint_leaks_nothing(kafka, endpoint, state_path, caplog):
    caplog.set_level(logging.INFO, "drumlin")
    topic = await create_filled_topic(kafka, generate_blobs(100))
    options = endpoint.options | {"oauth_scope": "kafka", "oauth_extensions": "logicalCluster=lkc-1"}
    source, output = (format_address(kafka, name, options) for name in (topic, f"{topic}-out"))
    await run_worker(source, state_path, assignments=output, **UNTIL_IDLE)
    assert len(await read_topic(kafka, f"{topic}-out")) == 100
    assert endpoint.forms == [{"grant_type": ["client_credentials"], "scope": ["kafka"]}] * 2
    for secret in (SECRET, *endpoint.tokens):
        assert secret not in caplog.text
        assert secret.encode() not in state_path.read_bytes()


async def test_login_with_provider_function(kafka, state_path, tmp_path, monkeypatch):
    (tmp_path / "company_auth.py").write_text(f"def get_token():\n    return {create_token()!r}\n")
    monkeypatch.syspath_prepend(tmp_path)
    topic = await create_filled_topic(kafka, generate_blobs(100))
    source = format_address(kafka, topic, {"oauth_provider": "company_auth:get_token"})
    assert (await run_worker(source, state_path, **UNTIL_IDLE)).labeled == 100


@pytest.mark.parametrize(
    ("secret", "status", "lifetime", "error_type", "cause"),
    [
        (f"{SECRET}-old", 200, 3600, UsageError, r"refused the credentials.*HTTP 401 \(invalid_client\)"),
        (SECRET, 503, 3600, UnavailableError, "token endpoint answered HTTP 503"),
        (SECRET, 200, -3600, UsageError, "refused the credentials.*invalid_token"),
    ],
)
async def test_failed_login_names_the_cause(
    kafka, endpoint, state_path, secret, status, lifetime, error_type, cause
):
    endpoint.status, endpoint.lifetime = status, lifetime
    with pytest.raises(error_type, match=cause) as raised:
        await run_worker(
            format_address(kafka, "any", endpoint.options | {"oauth_client_secret": secret}), state_path
        )
    assert not any(item in str(raised.value) for item in (SECRET, *endpoint.tokens))


async def test_token_is_renewed_before_it_expires(endpoint, monkeypatch):
    provider, now = TokenProvider(endpoint.options, HOST), time.time()
    for elapsed, expected_count in ((0, 1), (2800, 1), (2900, 2)):
        monkeypatch.setattr(time, "time", lambda elapsed=elapsed: now + elapsed)
        assert await provider.token() == endpoint.tokens[-1]
        assert len(endpoint.tokens) == expected_count


async def test_msk_token_is_a_signed_connect_request(monkeypatch):
    """Signing is local. With these variables, the SDK reads no file and asks no metadata service."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test-key")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    provider = TokenProvider(
        {"oauth_provider": "aws-msk"}, "b-1.example.c2.kafka.eu-west-1.amazonaws.com:9098"
    )
    query = parse_qs(urlsplit(base64.urlsafe_b64decode(await provider.token() + "==").decode()).query)
    assert query["Action"] == ["kafka-cluster:Connect"]
    assert query["X-Amz-Credential"][0].endswith("/eu-west-1/kafka-cluster/aws4_request")


async def test_provider_error_omits_its_text():
    with pytest.raises(errors.AuthenticationFailedError, match=r"json:loads raised TypeError$"):
        await TokenProvider({"oauth_provider": "json:loads"}, HOST).token()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "either oauth_token_url or oauth_provider"),
        ({"oauth_token_url": f"https://{HOST}"}, "needs oauth_client_id"),
        (
            {"oauth_token_url": "http://example.invalid", "oauth_client_id": "a", "oauth_client_secret": "b"},
            "https",
        ),
        ({"oauth_provider": "gcp"}, "aws-msk or MODULE:FUNCTION"),
        ({"oauth_provider": "aws-msk"}, "needs aws_region"),
    ],
)
def test_invalid_options_are_refused_before_any_request(options, cause):
    with pytest.raises(UsageError, match=cause):
        TokenProvider(options, HOST)
