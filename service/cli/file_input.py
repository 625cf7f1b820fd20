"""Reads a file for the commands that need no position: `predict` and `tendency`."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import suppress

from ..adapters.files.listing import is_file_set, list_files
from ..adapters.files.readers import EmptyInputError, open_reader
from ..core.batch import Batch
from ..core.envelopes import BatchPreprocessor
from ..core.settings import Settings

log = logging.getLogger(__name__)

BATCH_RECORDS = 16_384


def read_batches(
    file: str,
    settings: Settings,
    batch_size: int = BATCH_RECORDS,
    id_scores: Mapping[int, int] = frozendict(),
) -> Iterator[Batch]:
    """Yield the batches of `file`, unwrapped and redacted as by a run with `settings`."""
    preprocessor = BatchPreprocessor(settings)
    preprocessor.card_detector.load_scores(id_scores)
    offset, skipped_errors = 0, [EmptyInputError] if is_file_set(file) else []
    for path in list_files(file):
        with suppress(*skipped_errors), open_reader(path) as reader:
            while chunk := reader.read(batch_size):
                if batch := preprocessor.preprocess_batch(chunk.to_batch(offset)):
                    yield batch
                offset += len(chunk.messages)
            for note in reader.notes:
                log.warning("%s", note)
    preprocessor.check_finished_input()
