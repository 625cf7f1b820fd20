"""`drumlin tendency`."""

import logging
import sys
from dataclasses import replace
from itertools import chain
from pathlib import Path

import msgspec

from ....models.fields import WARMUP_EVENTS, NoUsableFieldsError
from ....models.tendency import TendencyReport
from ...core.batch import EMPTY_BATCH, Batch
from ...core.decoding.decoder import Decoder
from ...core.errors import InvalidInputError, UsageError
from ...core.settings import ModelSettings, Settings
from ...core.tendency_window import TendencyWindow
from ..file_input import read_batches
from ..terminal import configure_logging, escape_unprintable, log_first_compilation
lazy from ....models.plot import save_curve

log = logging.getLogger(__name__)


def print_tendency(
    file: str, settings: ModelSettings, *, as_json: bool, plot_path: Path | None, explode: str | None = None
) -> None:
    configure_logging()
    log_first_compilation()
    report = _assess_file(file, settings, explode)
    if as_json:
        sys.stdout.buffer.write(msgspec.json.encode(report) + b"\n")
    else:
        print(escape_unprintable(f"{report.verdict}: {report.summary}"))
    if plot_path:
        try:
            save_curve(report, plot_path)
        except (ModuleNotFoundError, ValueError, OSError) as error:
            raise UsageError(f"cannot save the curve to {plot_path}: {error}") from None


def _assess_file(file: str, settings: ModelSettings, explode: str | None) -> TendencyReport:
    batches, first_batch = read_batches(file, Settings(name="", model=settings, explode=explode)), EMPTY_BATCH
    # A pipe may deliver the warm-up in several batches.
    while len(first_batch) < WARMUP_EVENTS and (next_batch := next(batches, None)):
        first_batch = Batch.concatenate([first_batch, next_batch])
    if not len(first_batch):
        raise InvalidInputError(f"{file} holds no events")
    options = replace(settings.to_field_options(), enum_names=first_batch.enum_names)
    try:
        decoder = Decoder.from_messages(first_batch.messages[:WARMUP_EVENTS], options)
    except NoUsableFieldsError as error:
        raise InvalidInputError(str(error)) from None
    window, rejected_count = TendencyWindow(settings.seed), 0
    for batch in chain([first_batch], batches):
        blocks, failures = decoder.decode(batch.messages)
        rejected_count += len(failures)
        for block in blocks:
            window.add_rows(block.matrix, block.columns, is_embedding=block.is_embedding)
    if rejected_count:
        log.warning("%s events could not be used, and were left out", f"{rejected_count:,}")
    return window.take_sample().assess_tendency(
        {column.name: column.field for column in decoder.schema.columns}
    )
