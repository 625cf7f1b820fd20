"""The steps between a source and an engine. Redaction comes last, so that it sees what was unwrapped."""

from msgspec.structs import replace

from ..batch import Batch
from ..errors import InvalidInputError
from ..redaction import BatchRedactor, CardIdDetector
from ..settings import Settings
from .batch_unwrapper import BatchUnwrapper, find_list_member


class BatchPreprocessor:
    def __init__(self, settings: Settings) -> None:
        has_rejects = any(item.stream == "rejects" for item in settings.destinations)
        self._settings = settings
        self._sole_event: bytes | None = None  # The input's first event, while no other has followed.
        self.card_detector = CardIdDetector()
        self._redactor = BatchRedactor.from_settings(settings, self.card_detector)
        self._unwrapper = BatchUnwrapper(
            settings.model.to_field_options(),
            settings.explode,
            keeps_originals=settings.with_event or has_rejects,
        )

    def preprocess_batch(self, batch: Batch) -> Batch:
        if not self._settings.unwraps_envelopes:
            return self._redactor.redact_batch(batch)
        batch = self._unwrapper.unwrap_batch(batch)
        is_sole_event = len(batch) == 1 and batch.offsets[0] == 0 and batch.indices is None
        self._sole_event = batch.messages[0] if is_sole_event else None
        if not batch.originals:
            return self._redactor.redact_batch(batch)
        redacted = self._redactor.redact_batch(replace(batch, originals=None))
        return replace(redacted, originals=batch.originals, stores_originals=self._settings.with_event)

    def check_finished_input(self) -> None:
        """Raise for a saved API response, which would otherwise be clustered as one event."""
        if self._sole_event and (key := find_list_member(self._sole_event)):
            raise InvalidInputError(
                f"the input is one JSON object with its records in {key!r}: add --explode {key}"
            )
