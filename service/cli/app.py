"""Declares the commands and their options. Implementations are imported lazily, so `--help` is fast."""

import contextlib
import errno
import sys
from pathlib import Path
from typing import Annotated
lazy from importlib.metadata import version

import typer

from ..core.errors import DrumlinError, OutputClosedError, UnavailableError, UsageError
from . import options
lazy from ..adapters.kafka.topics import validate_kafka_destinations
lazy from ..core.settings import Interval, Settings, parse_seconds, parse_start_time
lazy from .arguments import (
    HttpConfig,
    derive_model_name,
    parse_cut_settings,
    parse_destinations,
    parse_model_settings,
    parse_pairs,
    validate_model_name,
)
lazy from .commands.clusters import show_clusters
lazy from .commands.demo import run_demo
lazy from .commands.export import export_model, import_model
lazy from .commands.name import name_cluster
lazy from .commands.predict import predict_file
lazy from .commands.reset import reset_model
lazy from .commands.run import run_stream
lazy from .commands.serve import serve_store
lazy from .commands.tendency import print_tendency
lazy from .terminal import format_log_line
lazy from .wiring import AdapterFactory

# Options of other tools, which are spelled too differently for typer to suggest Drumlin's.
OPTION_SUGGESTIONS = {
    "-o": "--assignments",
    "--out": "--assignments",
    "--output": "--assignments",
    "-k": "--target-clusters",
    "--model": "--name",
}

app = typer.Typer(
    help="Cluster a stream of events with no tuning. Try `drumlin demo`, or `drumlin run events.jsonl`.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"drumlin {version('drumlin')}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command("run", context_settings={"allow_extra_args": True})
def handle_run(
    context: typer.Context,
    source: options.Source,
    name: options.RunName = None,
    state: options.State = options.DEFAULT_STATE,
    assignments: options.Assignments = None,
    reports: options.Reports = None,
    rejects: options.Rejects = None,
    with_event: options.WithEvent = False,
    report_every: options.ReportEvery = "30s",
    features: options.Features = None,
    ignore: options.Ignore = None,
    reveal: options.Reveal = None,
    role: options.Role = None,
    text_model: options.TextModel = None,
    id_field: options.IdField = None,
    time_field: options.TimeField = None,
    by: options.By = None,
    explode: options.Explode = None,
    seed: options.Seed = 0,
    half_life: options.HalfLife = None,
    granularity: options.Granularity = "auto",
    target_clusters: options.TargetClusters = None,
    examples: options.Examples = True,
    http: options.Http = None,
    token: options.Token = None,
    webhook_secret: options.WebhookSecret = None,
    kafka: options.Kafka = None,
    schema_registry: options.SchemaRegistry = None,
    schema: options.Schema = None,
    idle_after: options.IdleAfter = "60s",
    until_idle: options.UntilIdle = None,
    start: options.Start = "earliest",
    resync: options.Resync = False,
    frozen: options.Frozen = False,
    quiet: options.Quiet = False,
    config: options.Config = None,
) -> int:
    """Label and learn a stream's events. A later run resumes from the last checkpoint."""
    if context.args:
        raise UsageError(
            "run got an extra argument after SOURCE: for several files give their directory, "
            "or a glob in quotes, such as 'logs/*.log'; for an output use --assignments"
        )
    adapters = AdapterFactory(parse_pairs("--kafka", kafka), webhook_secret, schema_registry, schema)
    settings = Settings(
        name=derive_model_name(source) if name is None else validate_model_name(name),
        model=parse_model_settings(
            features,
            ignore,
            role,
            id_field=id_field,
            time_field=time_field,
            seed=seed,
            by=by,
            half_life=half_life,
            examples=examples,
            reveal=reveal,
            text_model=text_model,
        ),
        cut=parse_cut_settings(granularity, target_clusters),
        destinations=parse_destinations(
            source, state, assignments=assignments, reports=reports, rejects=rejects
        ),
        report_every=Interval.parse("--report-every", report_every),
        idle_after=parse_seconds("--idle-after", idle_after),
        until_idle=parse_seconds("--until-idle", until_idle) if until_idle else None,
        with_event=with_event,
        resync=resync,
        frozen=frozen,
        start_time=parse_start_time(start),
        explode=explode or None,
        schema_checksum=adapters.compute_schema_checksum(),
    )
    validate_kafka_destinations(source, settings)
    return run_stream(
        settings, source, state, adapters, HttpConfig.parse(http, token) if http else None, quiet
    )


@app.command("demo")
def handle_demo(
    http: options.Http = None,
    token: options.Token = None,
    state: options.State = options.DEFAULT_STATE,
    assignments: options.Assignments = None,
    reports: options.Reports = None,
    rate: options.Rate = 1000,
    events: options.Events = None,
    seed: options.Seed = 0,
    granularity: options.Granularity = "auto",
    target_clusters: options.TargetClusters = None,
    config: options.Config = None,
) -> int:
    """Cluster a generated stream. Its clusters move, appear, merge and dissolve. Needs no server."""
    destinations = parse_destinations("-", state, assignments=assignments, reports=reports)
    http_config = HttpConfig.parse(http, token) if http else None
    cut = parse_cut_settings(granularity, target_clusters)
    return run_demo(state, destinations, http_config, rate, events, seed, cut)


@app.command("clusters", context_settings={"allow_extra_args": True})
def handle_clusters(
    context: typer.Context,
    name: options.Name = None,
    state: options.State = options.DEFAULT_STATE,
    json: options.Json = False,
    tree: options.Tree = False,
    watch: options.Watch = False,
    config: options.Config = None,
) -> None:
    """Show a stored model's clusters."""
    if context.args:
        raise UsageError(
            "clusters takes no argument: choose the model with --name, and the store with --state"
        )
    show_clusters(state, name, as_json=json, as_tree=tree, watch=watch)


@app.command("name")
def handle_name(
    cluster: Annotated[
        int, typer.Argument(metavar="ID", help="The cluster, as `drumlin clusters` lists it.")
    ],
    text: Annotated[str, typer.Argument(metavar="TEXT", help='Its name. "" removes the name.')],
    name: options.Name = None,
    state: options.State = options.DEFAULT_STATE,
    config: options.Config = None,
) -> None:
    """Name a cluster, also while workers run. Its assignments and reports then have the name."""
    name_cluster(cluster, text, state, name)


@app.command("predict")
def handle_predict(
    file: options.File,
    name: options.Name = None,
    state: options.State = options.DEFAULT_STATE,
    with_event: options.WithEvent = False,
    explain: options.Explain = False,
    config: options.Config = None,
) -> None:
    """Label a file with a stored model, and learn nothing. JSON Lines go to stdout."""
    predict_file(file, state, name, with_event, explain)


@app.command("tendency")
def handle_tendency(
    file: options.File,
    json: options.Json = False,
    plot: options.Plot = None,
    features: options.Features = None,
    ignore: options.Ignore = None,
    reveal: options.Reveal = None,
    role: options.Role = None,
    text_model: options.TextModel = None,
    explode: options.Explode = None,
    seed: options.Seed = 0,
    config: options.Config = None,
) -> None:
    """Say whether a file's events form clusters at all. Needs no state."""
    print_tendency(
        file,
        parse_model_settings(features, ignore, role, seed=seed, reveal=reveal, text_model=text_model),
        as_json=json,
        plot_path=plot,
        explode=explode or None,
    )


@app.command("serve")
def handle_serve(
    state: options.State = options.DEFAULT_STATE,
    http: options.Http = options.DEFAULT_HTTP,
    token: options.Token = None,
    config: options.Config = None,
) -> int:
    """Serve the dashboard and the API from a store, and learn nothing."""
    return serve_store(state, HttpConfig.parse(http or options.DEFAULT_HTTP, token))


@app.command("export")
def handle_export(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The file to write.")],
    name: options.Name = None,
    state: options.State = options.DEFAULT_STATE,
    config: options.Config = None,
) -> None:
    """Copy a model to a file. `drumlin import` and `drumlin.models.load` open it."""
    export_model(file, state, name)


@app.command("import")
def handle_import(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A file made by `drumlin export`.")],
    name: options.NewName = None,
    state: options.State = options.DEFAULT_STATE,
    config: options.Config = None,
) -> None:
    """Put an exported model into a store, with its position in the input."""
    import_model(file, state, name)


@app.command("reset")
def handle_reset(
    name: options.Name = None,
    state: options.State = options.DEFAULT_STATE,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    config: options.Config = None,
) -> None:
    """Delete a model, so that the next run starts a new one."""
    reset_model(state, name, confirm=not yes and sys.stdin.isatty())


def run_command(arguments: list[str]) -> int:
    """Return the exit code. An error that a user can act on is printed as one line."""
    try:
        exit_code = app(arguments or ["--help"], prog_name="drumlin", standalone_mode=False)
        sys.stdout.flush()
    except BrokenPipeError, OutputClosedError:
        return OutputClosedError.exit_code
    except SystemExit as error:  # Typer and Rich each turn a broken pipe into SystemExit.
        if isinstance(error.__context__, BrokenPipeError):
            return OutputClosedError.exit_code
        raise
    except OSError as error:  # Adapters translate their own, so this is from stdout or stderr.
        if error.errno == errno.EBADF:
            return _print_error("standard output is closed", UsageError.exit_code)
        return _print_error(f"cannot write the output: {error}", UnavailableError.exit_code)
    except UnicodeEncodeError as error:  # An argument in another encoding, which Python holds as surrogates.
        return _print_error(f"{error.object[:80]!a} is not valid {error.encoding} text", UsageError.exit_code)
    except typer.Abort:
        return _print_error("nothing was changed", 1)
    except DrumlinError as error:
        return _print_error(str(error), error.exit_code)
    except typer.TyperException as error:
        suggestion = OPTION_SUGGESTIONS.get(getattr(error, "option_name", ""))
        if suggestion:
            return _print_error(f"{error}; did you mean {suggestion}? (see --help)", UsageError.exit_code)
        message = getattr(error, "format_message", error.__str__)()
        return _print_error(f"{message} (see --help)", UsageError.exit_code)
    return exit_code or 0


def _print_error(message: str, exit_code: int) -> int:
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    with contextlib.suppress(OSError):
        print(f"drumlin: {format_log_line(message)}", file=sys.stderr, flush=True)
    return exit_code
