"""Every option, declared once. A flag overrides a DRUMLIN_* variable, which overrides the config file."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

lazy from .config import read_config

DEFAULT_STATE = ".drumlin/state.db"
DEFAULT_HTTP = "127.0.0.1:8080"

CONFIG_KEYS = {"source"}


def _define_option(
    name: str, metavar: str | None, help_text: str, flags: str | None = None, **kwargs: Any
) -> Any:
    CONFIG_KEYS.add(name)
    variable = f"DRUMLIN_{name.upper().replace('-', '_')}"
    return typer.Option(
        flags or f"--{name}", envvar=variable, show_envvar=False, metavar=metavar, help=help_text, **kwargs
    )


def _read_config(context: typer.Context, path: Path | None) -> None:
    if path is not None:
        scalar_names = {option.name for option in context.command.params if not option.multiple}
        context.default_map = read_config(path, CONFIG_KEYS, scalar_names)


def _merge_kafka_options(context: typer.Context, flag_values: list[str] | None) -> list[str]:
    """Merge all three sources, since a user name is often in the file and its password in the variable."""
    file_values = (context.default_map or {}).get("kafka", [])
    return [*file_values, *os.environ.get("DRUMLIN_KAFKA", "").split(), *(flag_values or ())]


Config = Annotated[
    Path | None,
    typer.Option(
        envvar="DRUMLIN_CONFIG",
        show_envvar=False,
        metavar="FILE",
        help="A TOML file of options. Each can also be a variable, such as DRUMLIN_STATE.",
        is_eager=True,
        callback=_read_config,
    ),
]
Source = Annotated[
    str,
    typer.Argument(
        envvar="DRUMLIN_SOURCE",
        show_envvar=False,
        metavar="SOURCE",
        help="A file, directory or glob, - for stdin, kafka://host:9092/topic or redis://host:6379/0?stream=key.",
    ),
]
File = Annotated[str, typer.Argument(metavar="FILE", help="A file, directory or glob, or - for stdin.")]

RunName = Annotated[
    str | None, _define_option("name", "NAME", "The model's name. By default the file's or topic's.")
]
Name = Annotated[
    str | None, _define_option("name", "NAME", "The model. Not needed if the store has only one.")
]
NewName = Annotated[str | None, _define_option("name", "NAME", "Store it under this name instead.")]
State = Annotated[str, _define_option("state", "STORE", "redis://host:6379/0, or the path of a SQLite file.")]

Assignments = Annotated[
    list[str] | None,
    _define_option(
        "assignments",
        "DEST",
        "Where each event's cluster goes: a .jsonl, .csv or .parquet file, -, kafka://... or redis://...?stream=key.",
    ),
]
Reports = Annotated[
    list[str] | None,
    _define_option(
        "reports", "[KINDS=]DEST", "Where reports go; also https://... To choose kinds: alert,change=DEST."
    ),
]
Rejects = Annotated[
    list[str] | None, _define_option("rejects", "DEST", "Where unusable events go, with the reason.")
]
WithEvent = Annotated[bool, _define_option("with-event", None, "Put the event itself in its assignment.")]
WebhookSecret = Annotated[
    str | None, _define_option("webhook-secret", "SECRET", "Sign webhook calls with this.")
]
ReportEvery = Annotated[str, _define_option("report-every", "30s|5000", "A duration, or a number of events.")]
IdleAfter = Annotated[
    str, _define_option("idle-after", "DURATION", "Raise the idle alert after this long without an event.")
]
UntilIdle = Annotated[
    str | None, _define_option("until-idle", "DURATION", "End once nothing has arrived for this long.")
]

Start = Annotated[
    str, _define_option("start", "earliest|latest|TIME", "Where a new model begins in a topic or a stream.")
]
Explode = Annotated[str | None, _define_option("explode", "FIELD", "Each record of this list is an event.")]

Features = Annotated[list[str] | None, _define_option("features", "A,B", "Cluster on these fields only.")]
Ignore = Annotated[list[str] | None, _define_option("ignore", "A,B", "Leave these fields out.")]
Reveal = Annotated[list[str] | None, _define_option("reveal", "A,B", "Treat these fields as not sensitive.")]
Role = Annotated[
    list[str] | None, _define_option("role", "FIELD=ROLE", "Override a field's role, as in zip=category.")
]
TextModel = Annotated[
    str | None,
    _define_option(
        "text-model",
        "NAME_OR_DIRECTORY",
        "The model2vec model that embeds free text, from Hugging Face or disk.",
    ),
]
IdField = Annotated[str | None, _define_option("id-field", "FIELD", "The field that identifies an event.")]
TimeField = Annotated[str | None, _define_option("time-field", "FIELD", "The field with an event's time.")]
By = Annotated[
    str | None, _define_option("by", "FIELD", "Keep a separate model for each value of this field.")
]
Seed = Annotated[int, _define_option("seed", "N", "The same seed and events give the same model.")]
HalfLife = Annotated[
    str | None,
    _define_option(
        "half-life", "2h|50000", "Forget at this rate, in event time or events. By default it adapts."
    ),
]
Granularity = Annotated[
    Literal["coarse", "auto", "fine"],
    _define_option("granularity", "coarse|auto|fine", "Fewer or more clusters. May change between runs."),
]
TargetClusters = Annotated[
    int | None, _define_option("target-clusters", "N", "Ask for this many clusters. Overrides --granularity.")
]
Examples = Annotated[
    bool,
    _define_option(
        "examples",
        None,
        "Keep a few example events for each cluster. On by default.",
        "--examples/--no-examples",
        show_default=False,
    ),
]
Resync = Annotated[
    bool,
    _define_option(
        "resync", None, "Keep the model although its input was replaced, or part of it has expired."
    ),
]
Frozen = Annotated[bool, _define_option("frozen", None, "Label with the stored model, and learn nothing.")]
Kafka = Annotated[
    list[str] | None,
    _define_option(
        "kafka",
        "NAME=VALUE",
        "An option for every Kafka address, as in ssl_cafile=ca.pem.",
        callback=_merge_kafka_options,
    ),
]
SchemaRegistry = Annotated[
    str | None,
    _define_option("schema-registry", "URL", "Read Avro, Protobuf or JSON Schema through this registry."),
]
Schema = Annotated[
    str | None,
    _define_option("schema", "FILE", "Read messages with this .avsc file, descriptor set or JSON Schema."),
]

Http = Annotated[str | None, _define_option("http", "HOST:PORT", "Serve the dashboard and the API here.")]
Token = Annotated[
    str | None, _define_option("token", "TOKEN", "The API's token. Needed on any address but loopback.")
]
Json = Annotated[bool, _define_option("json", None, "Print JSON.")]
Tree = Annotated[
    bool, _define_option("tree", None, "Show the cluster tree, and what each granularity gives.")
]
Explain = Annotated[
    bool,
    _define_option("explain", None, "Add the fields that put each event in its cluster, or kept it out."),
]
Watch = Annotated[bool, _define_option("watch", None, "Keep showing them as they change.")]
Plot = Annotated[
    Path | None, _define_option("plot", "FILE", "Save the curve of structure against chance as an image.")
]
Rate = Annotated[int, _define_option("rate", "N", "Events a second.", min=1)]
Events = Annotated[int | None, _define_option("events", "N", "Stop after this many.", min=1)]
Quiet = Annotated[bool, _define_option("quiet", None, "Print only warnings and errors.")]
