import pickle
import random

import pytest

from drumlin.models import FieldEncoder
from drumlin.models.fields import FieldOptions
from drumlin.models.persistence import dumps
from drumlin.models.redaction import Redactor, redact_text
from testkit.secrets import generate_card_number, generate_ordinary_fields, generate_secret, nest_randomly


def test_planted_secrets_are_removed_and_redaction_is_idempotent():
    rng, redactor = random.Random(0), Redactor()
    for _ in range(2000):
        secret = generate_secret(rng)
        redacted = redactor.redact_value(nest_randomly(rng, {secret.name: secret.value}))
        assert secret.needle not in repr(redacted)
        assert redactor.redact_value(redacted) == redacted


def test_ordinary_fields_are_unchanged():
    rng = random.Random(1)
    for _ in range(500):
        event = generate_ordinary_fields(rng) | {"pan": 12.5, "session": {"pages": 7}, "valid": "yes"}
        assert Redactor().redact_value(event) == event


@pytest.mark.parametrize(
    "text",
    [
        "Failed password for root from 10.0.0.7 port 22",
        "pam_unix(sshd:auth): session opened for user ann",
        "session: closed",
        "arn:aws:secretsmanager:eu-west-1:secret:billing-7",
        "the bearer of this note",
        "basic information",
        "token_count=17 keyboard=de",
        "icon@2x.png and left-pad@1.3.0",
        "https://example.org:8443/@ann/posts",
        "0.4242424242424242",
        "4242424242424243",
    ],
)
def test_ordinary_text_is_unchanged(text):
    assert redact_text(text) == text


@pytest.mark.parametrize(
    "unit", ["a", "a@", "a.", "1 ", "://a:", "token=", 'pwd="', "eyJa", "Basic AAAA", "-----BEGIN "]
)
def test_long_repetitive_text_completes(unit):
    assert redact_text(unit * 20_000 + " @ ann@example.org").count("ann@") == 0


def test_options_select_what_is_kept_and_removed():
    options = FieldOptions(
        features=["user.age"],
        ignore=["user"],
        roles={"name": "sensitive"},
        by="email",
        reveal=["secret.kind"],
    )
    event = {"user": {"age": 30, "city": "Oslo", "height": 170}, "name": "Ann", "email": "a@b.org"}
    assert options.redactor.redact_value(event | {"secret": {"kind": "rsa", "body": "x9"}}) == {
        "user": {"age": 30, "city": "[redacted]", "height": "[redacted]"},
        "name": "[redacted]",
        "email": "a@b.org",
        "secret": {"kind": "rsa", "body": "[redacted]"},
    }


@pytest.mark.parametrize("reveal", [None, ["login", "number"]])
def test_field_encoder_leaves_out_sensitive_fields_unless_revealed(reveal):
    rng, encoder = random.Random(2), FieldEncoder(reveal=reveal)
    cards = [int(generate_card_number(rng)) for _ in range(2)]
    for index in range(200):
        group = index % 2
        encoder.learn_one(
            {"x": rng.gauss(9 * group), "login": f"u{group}@example.org", "number": cards[group]}
        )
    roles = {field.name: field.role for field in pickle.loads(pickle.dumps(encoder)).fields}
    assert (roles["login"] == roles["number"] == "sensitive") == (reveal is None)
    assert (b"u0@example.org" in dumps(encoder.to_state())) == (reveal is not None)
