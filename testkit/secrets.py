"""Generated secrets, and ordinary values that resemble them. None is a real credential."""

import base64
import json
import random
import string
from typing import Any, NamedTuple

SECRET_NAMES = (
    "password", "DB_PASSWORD", "passwd", "clientSecret", "api_key", "X-Api-Key", "accessToken", "token",
    "auth", "Authorization", "Cookie", "set-cookie", "session_id", "PHPSESSID", "private_key", "pwd2",
    "password_hash",
)  # fmt: skip
NEUTRAL_NAMES = ("note", "detail", "contact", "target", "payload", "reference")


class PlantedSecret(NamedTuple):
    name: str
    value: Any
    needle: str  # The part of `value` that must appear nowhere.


def generate_word(rng: random.Random, length: int = 14) -> str:
    return "Zq7" + "".join(rng.choices(string.ascii_letters + string.digits, k=length))


def generate_card_number(rng: random.Random, prefix: str = "") -> str:
    prefix, length = (prefix, 16) if prefix else rng.choice([("4", 16), ("51", 16), ("37", 15), ("6011", 16)])
    body = prefix + "".join(rng.choices(string.digits, k=length - len(prefix) - 1))
    total = sum(sum(divmod(int(digit) * (2 - index % 2), 10)) for index, digit in enumerate(body[::-1]))
    return body + str(-total % 10)


def generate_secret(rng: random.Random) -> PlantedSecret:
    word, card = generate_word(rng), generate_card_number(rng)
    if rng.random() < 0.3:
        return PlantedSecret(rng.choice(SECRET_NAMES), word, word)
    long_card = generate_card_number(rng, "55")
    spaced_card = rng.choice(" -").join(long_card[start : start + 4] for start in range(0, 16, 4))
    basic = base64.b64encode(f"user:{word}".encode()).decode()
    value, needle = rng.choice(
        [
            (card, card),
            (int(card), card),
            (spaced_card, spaced_card),
            (f"charged {card} twice", card),
            (f"{word}@example.org", word),
            (f"Sent to <{word}@mail.example.co.uk>.", word),
            (f"/signup?to={word}%40example.org", word),
            (f"Bearer {word}", word),
            (f"got header Basic {basic}", basic),
            (f"eyJhbGciOiJIUzI1NiJ9.{word}.c2lnbmF0dXJl", word),
            (f"postgres://app:{word}@db:5432/shop", word),
            (f"https://example.org/cb?state=1&access_token={word}", word),
            (f"login failed\npassword: {word}", word),
            (f"connect(user='ann', passwd='a {word}')", word),
            (f"run --token {word} --fast", word),
            (f"key ghp_{word}{word}", word),
            (json.dumps({"user": {"credentials": {"a": word}}}), word),
            (f"saved { {'credentials': {'a': [word]}} } in 3 ms", word),
            (f"headers {json.dumps([{'name': 'Cookie', 'value': word}])}", word),
            ([{"name": "X-Auth-Token", "value": word}], word),
            (["--password", word], word),
            ({f"{word}@example.org": 1}, word),
        ]
    )
    return PlantedSecret(rng.choice(NEUTRAL_NAMES), value, needle)


def nest_randomly(rng: random.Random, members: dict[str, Any]) -> dict[str, Any]:
    for _ in range(rng.randrange(5)):
        members = {rng.choice(["request", "context", "data"]): rng.choice([members, members, [members]])}
    return members


def generate_ordinary_fields(rng: random.Random) -> dict[str, Any]:
    """The order id is a valid card number in every tenth event."""
    return {
        "token_count": rng.randrange(20, 90),
        "max_tokens": rng.randrange(100, 900),
        "keyboard": rng.choice(["qwerty", "azerty"]),
        "order_id": 4 * 10**15 + rng.randrange(10**15),
        "session_seconds": rng.random() * 100,
        "has_password": rng.random() < 0.5,
        "author": rng.choice(["ann", "bo"]),
        "channel": rng.choice(["email", "sms"]),
        "lifespan": rng.choice(["short", "long"]),
        "created": 1_700_000_000_000_000 + rng.randrange(10**12),
    }
