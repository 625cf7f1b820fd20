"""Three labelled streams of raw events, shaped like the ones that people have on their topics.

Each has nesting, ids, timestamps, gaps, skew, and numbers and categories that have nothing to do with
the groups.

    python -m testkit.streams payments --events 20000 --labels labels.txt > payments.jsonl
"""

import argparse
import json
import math
import random
import sys
import uuid
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from itertools import count, islice
from pathlib import Path
from typing import Any

Labelled = tuple[dict[str, Any], str]
START = 1_750_000_000
WORDS = [
    "order",
    "gift",
    "refund",
    "monthly",
    "urgent",
    "invoice",
    "thanks",
    "for",
    "the",
    "new",
    "late",
    "rent",
    "lunch",
    "team",
    "trip",
    "book",
]


def _pick(rng: random.Random, shares: dict[Any, float]) -> Any:
    return rng.choices(list(shares), list(shares.values()))[0]


def _around(rng: random.Random, median: float, spread: float) -> float:
    return rng.lognormvariate(math.log(median), spread)


def _sometimes(rng: random.Random, value: Any, missing: float) -> Any:
    return None if rng.random() < missing else value


def _iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def payments(seed: int = 0) -> Iterator[Labelled]:
    rng = random.Random(seed)
    # Share, amount, channels, session length, account age, share with the card present.
    groups = {
        "coffee": (0.38, 5, {"pos": 0.95, "app": 0.05}, 8, 900, 0.95),
        "shopping": (0.30, 70, {"web": 0.7, "app": 0.3}, 420, 600, 0.0),
        "payroll": (0.15, 2300, {"api": 0.93, "web": 0.07}, None, 1500, 0.0),
        "subscription": (0.12, 13, {"api": 1.0}, None, 300, 0.0),
        "card testing": (0.05, 1, {"web": 0.9, "api": 0.1}, 3, 4, 0.0),
    }
    now = float(START)
    while True:
        now += rng.expovariate(20)
        label = _pick(rng, {name: group[0] for name, group in groups.items()})
        _, amount, channels, session, age, present = groups[label]
        country = _pick(rng, {"US": 0.5, "DE": 0.2, "GB": 0.15, "FR": 0.1, "JP": 0.05})
        event = {
            "id": str(uuid.UUID(int=rng.getrandbits(128), version=4)),
            "created_at": _iso(now),
            "schema_version": 2,
            "amount": f"{_around(rng, amount, 0.45):.2f}",
            "currency": {"US": "USD", "GB": "GBP", "JP": "JPY"}.get(country, "EUR"),
            "channel": _pick(rng, channels),
            "session_length": session and _sometimes(rng, round(_around(rng, session, 0.5), 1), 0.03),
            "card": {
                "present": rng.random() < present,
                "brand": _pick(rng, {"visa": 0.55, "mastercard": 0.35, "amex": 0.1}),
            },
            "customer": {
                "id": rng.randrange(10**5, 10**6),
                "country": country,
                "account_age_days": _sometimes(rng, round(_around(rng, age, 0.4)), 0.05),
                "newsletter": rng.random() < 0.4,
            },
            "gateway_ms": round(_around(rng, 120, 0.4), 1),
            "experiment_draw": round(rng.random(), 4),
        }
        if rng.random() < 0.2:
            event["memo"] = " ".join(rng.choices(WORDS, k=rng.randint(3, 8)))
        yield event, label


def web_logs(seed: int = 0) -> Iterator[Labelled]:
    rng = random.Random(seed)
    # Share, methods, statuses, bytes, duration, database queries, tags.
    groups = {
        "asset": (0.40, {"GET": 1.0}, {200: 0.9, 304: 0.1}, 60_000, 4, 0, ["cached"]),
        "page": (0.25, {"GET": 0.97, "POST": 0.03}, {200: 0.97, 302: 0.03}, 25_000, 220, 14, ["session"]),
        "api": (0.22, {"POST": 0.6, "GET": 0.4}, {200: 0.95, 400: 0.05}, 700, 45, 3, ["token"]),
        "scanner": (0.08, {"GET": 0.9, "HEAD": 0.1}, {404: 0.9, 403: 0.1}, 160, 1.5, 0, []),
        "timeout": (0.05, {"POST": 0.7, "GET": 0.3}, {504: 0.8, 500: 0.2}, 300, 9000, 40, ["token", "retry"]),
    }
    now = START * 1000
    for number in count(88_000):
        now += rng.randrange(40)
        label = _pick(rng, {name: group[0] for name, group in groups.items()})
        _, methods, statuses, size, duration, queries, tags = groups[label]
        event = {
            "seq": number,
            "ts": now + rng.randrange(-200, 200),
            "request_id": f"{rng.getrandbits(64):016x}",
            "host": f"web-{rng.randrange(6)}",
            "client": {
                "ip": ".".join(str(rng.randrange(1, 255)) for _ in range(4)),
                "port": rng.randrange(32768, 61000),
                "rtt_ms": _sometimes(rng, round(_around(rng, 35, 0.7), 1), 0.1),
                "tls": _pick(rng, {"TLSv1.3": 0.8, "TLSv1.2": 0.2}),
            },
            "request": {
                "method": _pick(rng, methods),
                "path": f"/{rng.choice(WORDS)}/{rng.randrange(10**5)}",
            },
            "response": {"status": _pick(rng, statuses), "bytes": round(_around(rng, size, 0.6))},
            "duration_ms": round(_around(rng, duration, 0.45), 2),
            "db": {"queries": round(_around(rng, queries, 0.3))} if queries else None,
            "tags": tags + ["canary"] * (rng.random() < 0.15),
        }
        yield event, label


def sensors(seed: int = 0) -> Iterator[Labelled]:
    rng = random.Random(seed)
    # Share, temperature, speed, power, vibration along three axes, valve open.
    groups = {
        "idle": (0.35, 24, 150, 0.4, (0.1, 0.1, 0.1), 0.02),
        "running": (0.40, 58, 1450, 11, (0.8, 0.7, 0.4), 0.97),
        "overloaded": (0.17, 84, 1180, 30, (1.2, 1.1, 0.6), 0.97),
        "worn bearing": (0.08, 66, 1420, 14, (2.6, 0.9, 1.9), 0.97),
    }
    uptimes = [rng.randrange(10**6) for _ in range(40)]
    for number in count():
        label = _pick(rng, {name: group[0] for name, group in groups.items()})
        _, temperature, speed, power, vibration, valve = groups[label]
        device = rng.randrange(len(uptimes))
        uptimes[device] += rng.randint(5, 15)
        readings = {
            "temperature_c": _sometimes(rng, round(rng.gauss(temperature, 3.5), 1), 0.04),
            "rpm": round(rng.gauss(speed, 35)),
            "power_kw": round(_around(rng, power, 0.2), 2),
            "vibration": [round(rng.gauss(level, 0.04 + level / 10), 3) for level in vibration],
            "humidity": round(rng.uniform(30, 70), 1),
        }
        if rng.random() < 0.05:
            del readings["power_kw"]
        event = {
            "time": _iso(START + number / 4),
            "device": {
                "id": f"pump-{device:03}",
                "site": ("north", "south", "harbour")[device % 3],
                "firmware": ("2.4.1", "2.5.0")[device % 2],
                "uptime_s": uptimes[device],
            },
            "readings": readings,
            "valve_open": rng.random() < valve,
            "rssi": round(rng.gauss(-70, 6)),
            "battery": _sometimes(rng, round(rng.betavariate(5, 2), 2), 0.3),
        }
        yield event, label


STREAMS: dict[str, Callable[[int], Iterator[Labelled]]] = {
    "payments": payments,
    "web_logs": web_logs,
    "sensors": sensors,
}


def generate(name: str, n_events: int, seed: int = 0) -> tuple[list[bytes], list[str]]:
    """A stream's first events as JSON messages, and their groups."""
    pairs = list(islice(STREAMS[name](seed), n_events))
    return [json.dumps(event).encode() for event, _ in pairs], [label for _, label in pairs]


def main() -> None:
    parser = argparse.ArgumentParser(description="Write a generated stream as JSON Lines.")
    parser.add_argument("stream", choices=STREAMS)
    parser.add_argument("--events", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--labels", type=Path, help="also write each event's group to this file")
    arguments = parser.parse_args()
    messages, labels = generate(arguments.stream, arguments.events, arguments.seed)
    sys.stdout.buffer.write(b"\n".join(messages) + b"\n")
    if arguments.labels:
        arguments.labels.write_text("\n".join(labels) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
