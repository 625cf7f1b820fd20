"""The parsing and redaction of addresses."""

import pytest

from drumlin.service.adapters.addresses import Url, redact_secrets


@pytest.mark.parametrize(
    "password", ["hunter2", "hun/ter?2#", "hun@ter2", "hun%40ter2", "hun&t=ter2", "hun?t=ter2", "hun ter2"]
)
def test_password_is_parsed_completely_and_redacted(password):
    address = f"redis://me:{password}@host:6379/0?stream=a@b"
    url = Url.parse(address)
    assert (url.password, url.hosts, url.query) == (
        password.replace("%40", "@"),
        "host:6379",
        {"stream": "a@b"},
    )
    assert "ter" not in str(url) + redact_secrets(address)


@pytest.mark.parametrize(
    "address",
    [
        "redis+sentinel://:hunter2@a:26379,b:26379/service/0",
        "rediss+sentinel://a/service?sentinel_password=hunter2",
        "https://me:hun ter2@host/path",
        "https://events.pagerduty.com/v2/enqueue?routing_key=hunter2",
        "https://host?sig=hunter2#format=teams",
    ],
)
def test_credentials_are_redacted_in_every_address_form(address):
    assert "ter2" not in redact_secrets(f"cannot reach {address}: timeout")
