"""Validates the command line's values, and converts them to settings."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ..adapters.addresses import (
    COMPRESSION_SUFFIX,
    MAX_PORT,
    REDIS_SCHEMES,
    Url,
    contains_path,
    expand_path,
    get_scheme,
    is_glob,
    redact_secrets,
)
from ..core.errors import UsageError
from ..core.records import REPORT_KINDS
from ..core.settings import CutSettings, DestinationSettings, Granularity, Interval, ModelSettings
lazy from ...models.clusterer.refit import MAX_MODES

MAX_NAME_LENGTH = 100
_MODEL_NAME = re.compile(rf"\w[\w.-]{{0,{MAX_NAME_LENGTH - 1}}}", re.ASCII)
_KINDS_AND_ADDRESS = re.compile(r"([a-z]+(?:,[a-z]+)*)=(.+)", re.DOTALL)
_WEBHOOK_SCHEMES = ("http", "https")
_STREAM_SCHEMES = ("kafka", *REDIS_SCHEMES)


def validate_model_name(name: str) -> str:
    if not _MODEL_NAME.fullmatch(name):
        raise UsageError(
            f"a model's name has up to {MAX_NAME_LENGTH} letters, digits, dots, dashes and underscores, "
            f"not {name!r}"
        )
    return name


def derive_model_name(source: str) -> str:
    """Name a model after its topic, stream or file, so that two inputs do not share one by default."""
    if get_scheme(source) in _STREAM_SCHEMES:
        url = Url.parse(source)
        stem = (
            url.query.get("stream")
            or url.path
            or " ".join(re.findall(r"\w[\w-]*\w", url.query.get("pattern", "")))
        )
    else:
        path = Path(re.sub(f"{COMPRESSION_SUFFIX}$", "", source))
        if is_glob(source):  # The text before the first wildcard, or else the directory.
            path = Path(re.split(r"[*?[]", source)[0].rstrip("-_.") or ".")
        stem = "stdin" if source == "-" else path.resolve().name if path.is_dir() else path.stem
    return re.sub(r"[^\w.-]+", "_", stem, flags=re.ASCII).lstrip(".-")[:MAX_NAME_LENGTH] or "events"


def parse_pairs(option: str, values: list[str] | None) -> dict[str, str]:
    if not all("=" in value for value in values or ()):
        raise UsageError(f"{option} takes NAME=VALUE")
    return dict(value.split("=", 1) for value in values or ())


def parse_model_settings(
    features: list[str] | None,
    ignore: list[str] | None,
    roles: list[str] | None,
    *,
    id_field: str | None = None,
    time_field: str | None = None,
    seed: int = 0,
    by: str | None = None,
    half_life: str | None = None,
    examples: bool = True,
    reveal: list[str] | None = None,
    text_model: str | None = None,
) -> ModelSettings:
    if not 0 <= seed < 2**32:
        raise UsageError(f"--seed takes an integer from 0 to {2**32 - 1}, not {seed}")
    settings = ModelSettings(
        features=tuple(_split_commas(features)),
        ignore=tuple(_split_commas(ignore)),
        roles=parse_pairs("--role", _split_commas(roles)),
        id_field=id_field,
        time_field=time_field,
        by=by or None,
        seed=seed,
        half_life=Interval.parse("--half-life", half_life) if half_life else None,
        examples=examples,
        reveal=tuple(_split_commas(reveal)),
        text_model=text_model or None,
    )
    try:
        settings.to_field_options()
    except ValueError as error:
        raise UsageError(str(error)) from None
    return settings


def parse_cut_settings(granularity: Granularity, target_clusters: int | None) -> CutSettings:
    if target_clusters is not None and not 1 <= target_clusters <= MAX_MODES:
        raise UsageError(f"--target-clusters takes an integer from 1 to {MAX_MODES}, not {target_clusters}")
    return CutSettings(granularity, target_clusters)


def parse_destinations(
    source: str, state: str, **values_by_stream: list[str] | None
) -> tuple[DestinationSettings, ...]:
    """Parse the destinations, and reject one that is also the `source` or the `state`."""
    destinations = tuple(
        _parse_destination(stream, value)
        for stream, values in values_by_stream.items()
        for value in dict.fromkeys(values or ())
    )
    for destination in destinations:
        resource = None if destination.address == "-" else _identify_resource(destination.address)
        for address, description in ((source, "the input"), (state, "the store")):
            if resource == _identify_resource(address):
                option = f"--{destination.stream} {destination.label}"
                raise UsageError(f"{option} has the name of {description}: choose another")
    outputs = [state, *(destination.address for destination in destinations)]
    for address in outputs if get_scheme(source) is None else ():
        if (
            address != "-"
            and get_scheme(address) is None
            and contains_path(source, expand_path(address).resolve())
        ):
            raise UsageError(f"{address} would be read as part of the input {source}: choose another path")
    return destinations


@dataclass(frozen=True, repr=False)
class HttpConfig:
    host: str
    port: int
    token: str | None

    @classmethod
    def parse(cls, address: str, token: str | None) -> Self:
        host, _, port = address.removeprefix("http://").rstrip("/").rpartition(":")
        if not (port.isdecimal() and 0 < int(port) <= MAX_PORT):
            raise UsageError(f"--http takes HOST:PORT, such as 127.0.0.1:8080, not {address!r}")
        return cls(host or "127.0.0.1", int(port), token)


def _split_commas(values: list[str] | None) -> list[str]:
    return sorted({item.strip() for value in values or () for item in value.split(",")} - {""})


def _parse_destination(stream: str, address: str) -> DestinationSettings:
    kinds: tuple[str, ...] = REPORT_KINDS
    if stream == "reports" and (match := _KINDS_AND_ADDRESS.fullmatch(address)):
        kinds, address = tuple(sorted(match[1].split(","))), match[2]
        for kind in set(kinds) - set(REPORT_KINDS):
            raise UsageError(f"{kind!r} is not a kind of report: choose from {', '.join(REPORT_KINDS)}")
    scheme = get_scheme(address)
    if scheme not in (None, *_STREAM_SCHEMES, *(_WEBHOOK_SCHEMES if stream == "reports" else ())):
        webhook_form = "https://..., " if stream == "reports" else ""
        raise UsageError(
            f"--{stream} takes {webhook_form}kafka://..., redis://...?stream=key, - or a file, "
            f"not {redact_secrets(address)}"
        )
    label = str(Url.parse(address)) if scheme in _STREAM_SCHEMES else redact_secrets(address)
    return DestinationSettings(
        stream,
        address,
        "standard output" if address == "-" else label,
        kinds,
        is_webhook=scheme in _WEBHOOK_SCHEMES,
        is_local=scheme is None,
    )


def _identify_resource(address: str) -> Path | str:
    """A server has many host names, so a topic or a stream is identified by its own name alone."""
    scheme = get_scheme(address)
    if scheme is None:
        return expand_path(address).resolve()
    if scheme not in _STREAM_SCHEMES:
        return address
    url = Url.parse(address)
    return f"topic {url.path}" if scheme == "kafka" else f"stream {url.query.get('stream', address)}"
