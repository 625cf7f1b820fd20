"""The settings of a run. The command line turns addresses into adapters."""

import math
import re
from datetime import UTC, datetime
from typing import Any, Literal, Self

from msgspec import Struct

from ...models.persistence import State, read_state
from .errors import UsageError
from .records import REPORT_KINDS
lazy from ...models.fields import FieldOptions

Granularity = Literal["coarse", "auto", "fine"]

_SECONDS_PER_UNIT = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION = re.compile(r"(\d+(?:\.\d+)?)\s*(ms|s|m|h|d)")


class Interval(Struct, frozen=True):
    """Either a number of events or a duration."""

    events: int | None = None
    seconds: float | None = None

    @classmethod
    def parse(cls, option: str, text: str) -> Self:
        text = text.strip()
        if re.fullmatch(r"\d{1,15}", text) and int(text):
            return cls(events=int(text))
        if seconds := _match_duration(text):
            return cls(seconds=seconds)
        raise UsageError(
            f"{option} takes a duration such as 30s, 5m or 2h, or a number of events, not {text!r}"
        )

    def to_state(self) -> State:
        return {"events": self.events, "seconds": self.seconds}

    @classmethod
    def from_state(cls, state: State) -> Self:
        with read_state(state, "interval") as stored:
            return cls(stored["events"], stored["seconds"])


def parse_seconds(option: str, text: str) -> float:
    """Parse a positive duration. A number without a unit is in seconds."""
    if seconds := _match_duration(text.strip()) or _match_duration(f"{text.strip()}s"):
        return seconds
    raise UsageError(f"{option} takes a duration such as 500ms, 5s or 2m, not {text!r}")


def parse_start_time(text: str) -> float | None:
    """Return None for `earliest`, infinity for `latest`, and else Unix seconds. The default zone is UTC."""
    if text in ("earliest", "latest"):
        return None if text == "earliest" else math.inf
    try:
        start = datetime.fromisoformat(text)
    except ValueError:
        raise UsageError(
            f"--start takes earliest, latest or a time such as 2026-03-01T12:00:00Z, not {text!r}"
        ) from None
    return start.replace(tzinfo=start.tzinfo or UTC).timestamp()


def _match_duration(text: str) -> float | None:
    match = _DURATION.fullmatch(text)
    return float(match[1]) * _SECONDS_PER_UNIT[match[2]] if match else None


class ModelSettings(Struct, frozen=True, kw_only=True):
    """The settings that determine the learned state.

    Once a model has learned, `roles` may change and `reveal` may grow. The others are fixed.
    """

    features: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    roles: dict[str, str] = {}
    id_field: str | None = None
    time_field: str | None = None
    by: str | None = None
    seed: int = 0
    half_life: Interval | None = None
    examples: bool = True
    reveal: tuple[str, ...] = ()
    text_model: str | None = None

    def to_field_options(self) -> FieldOptions:
        return FieldOptions(
            self.features,
            self.ignore,
            self.roles,
            self.id_field,
            self.time_field,
            self.by,
            self.reveal,
            self.text_model,
        )

    def describe_differences(self, stored: ModelSettings) -> list[str]:
        return [
            f"--{name.replace('roles', 'role').replace('_', '-')} "
            f"was {_format_option_value(getattr(stored, name))}, "
            f"now {_format_option_value(getattr(self, name))}"
            for name in self.__struct_fields__
            if getattr(self, name) != getattr(stored, name)
        ]

    def to_state(self) -> State:
        return {
            "features": self.features,
            "ignore": self.ignore,
            "roles": self.roles,
            "id_field": self.id_field,
            "time_field": self.time_field,
            "by": self.by,
            "seed": self.seed,
            "half_life": self.half_life and self.half_life.to_state(),
            "examples": self.examples,
            "reveal": self.reveal,
        } | ({"text_model": self.text_model} if self.text_model else {})

    @classmethod
    def from_state(cls, state: State) -> Self:
        with read_state(state, "settings") as stored:
            return cls(
                features=tuple(stored["features"]),
                ignore=tuple(stored["ignore"]),
                roles=stored["roles"],
                id_field=stored["id_field"],
                time_field=stored["time_field"],
                by=stored["by"],
                seed=stored["seed"],
                half_life=stored["half_life"] and Interval.from_state(stored["half_life"]),
                examples=stored["examples"],
                reveal=tuple(stored["reveal"]),
                text_model=stored["text_model"] if "text_model" in state else None,
            )


def _format_option_value(value: Any) -> str:
    if isinstance(value, Interval):
        return f"{value.events}" if value.events else f"{value.seconds:g}s"
    if isinstance(value, dict):
        value = tuple(f"{name}={role}" for name, role in value.items())
    if isinstance(value, tuple):
        value = ",".join(value) or None
    return "not set" if value is None else str(value)


class CutSettings(Struct, frozen=True):
    """Where the cluster tree is cut. It may change between runs."""

    granularity: Granularity = "auto"
    target_clusters: int | None = None

    def to_state(self) -> State:
        return {"granularity": self.granularity, "target_clusters": self.target_clusters}

    @classmethod
    def from_state(cls, state: State) -> Self:
        with read_state(state, "cut") as stored:
            return cls(stored["granularity"], stored["target_clusters"])


DEFAULT_CUT = CutSettings()


class DestinationSettings(Struct, frozen=True):
    """Which records go to one destination. `stream` is "assignments", "reports" or "rejects".

    `address` may contain a secret, so only `label` is logged.
    """

    stream: str
    address: str
    label: str
    report_kinds: tuple[str, ...] = REPORT_KINDS
    is_webhook: bool = False  # A webhook applies no backpressure to the input.
    is_local: bool = False  # A file or standard output.


class Settings(Struct, frozen=True, kw_only=True):
    name: str
    model: ModelSettings = ModelSettings()
    cut: CutSettings = DEFAULT_CUT
    destinations: tuple[DestinationSettings, ...] = ()
    report_every: Interval = Interval(seconds=30.0)
    idle_after: float = 60.0
    until_idle: float | None = None
    with_event: bool = False
    resync: bool = False
    frozen: bool = False
    start_time: float | None = None  # Where a new model begins. None is the earliest event.
    explode: str | None = None
    schema_checksum: int = 0  # Of `--schema-registry` and `--schema`, or 0 without them.
    unwraps_envelopes: bool = True  # False for a format-1 model, whose fields are named as in the envelope.

    def select_cut(self, stored: CutSettings) -> CutSettings:
        """A frozen model keeps its `stored` cut, unless the run asks for another than the default."""
        return stored if self.frozen and self.cut == DEFAULT_CUT else self.cut
