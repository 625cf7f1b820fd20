"""An engine in the store: its latest snapshot, plus a journal of the events learned since.

A snapshot is expensive, and there may be thousands of engines. Each checkpoint therefore holds either a
snapshot or a journal entry for every engine that has learned. Replaying the journal is deterministic.
"""

import time
from collections.abc import Iterable
from typing import NamedTuple

from ...models.persistence import State, dumps, read_state
from ..core.batch import TrainingInput
from ..core.engine import Engine
from ..core.model_state import ModelState
from ..core.ports import Store, Table
from ..core.settings import DEFAULT_CUT, CutSettings, Settings
from .serialization import deserialize


class ModelSnapshot(NamedTuple):
    model: ModelState
    learned_offsets: dict[int, int]  # By partition: the offset of the first event not yet learned.


def serialize_snapshot(engine: Engine, learned_offsets: dict[int, int]) -> bytes:
    return dumps({"engine": engine.to_state(), "learned_offsets": learned_offsets})


def deserialize_model(name: str, data: bytes) -> ModelSnapshot:
    """Load only what labeling needs from a snapshot."""

    def from_state(state: State) -> ModelSnapshot:
        engine_state, learned_offsets = _split_snapshot(state)
        return ModelSnapshot(ModelState.from_state(engine_state["model"]), learned_offsets)

    return deserialize(name, data, from_state)


def serialize_journal_entry(
    inputs: Iterable[TrainingInput], cut: CutSettings, is_frozen: bool = False
) -> bytes:
    states = [training_input.to_state() for training_input in inputs]
    return dumps({"cut": cut.to_state(), "frozen": is_frozen, "inputs": states})


def serialize_cut(cut: CutSettings) -> bytes | None:
    """Return the value for `Table.CUTS`, which shows a snapshot's cut without loading it."""
    return None if cut == DEFAULT_CUT else dumps(cut.to_state())


async def read_cuts(store: Store, name: str) -> dict[str, CutSettings]:
    entries = (await store.read_tables(name, [Table.CUTS]))[Table.CUTS]
    return {key: deserialize(name, data, CutSettings.from_state) for key, data in entries.items()}


def format_journal_key(key: str, index: int) -> str:
    return f"{key}/{index}"


def parse_journal_key(journal_key: str) -> str:
    """Return the key of the model that the journal entry belongs to."""
    return journal_key.rpartition("/")[0]


def restore_engine(settings: Settings, key: str, snapshot: bytes | None, journal: Iterable[bytes]) -> Engine:
    """Load `snapshot` and replay each entry of `journal` as it was labeled: under its cut, and frozen or not.

    The replay's output was committed earlier, and is discarded. Those two of `settings` are not applied.
    """

    def from_state(state: State) -> Engine:
        return Engine.from_state(_split_snapshot(state)[0], settings, key)

    engine = deserialize(settings.name, snapshot, from_state) if snapshot else Engine(settings, key)
    now = time.time()
    for entry in journal:
        cut, is_frozen, inputs = deserialize(settings.name, entry, _parse_journal_entry)
        engine.set_cut(cut, now)
        engine.set_frozen(is_frozen)
        for training_input in inputs:
            engine.learn(training_input, now)
    return engine


def _parse_journal_entry(state: State) -> tuple[CutSettings, bool, list[TrainingInput]]:
    with read_state(state, "journal entry") as stored:
        inputs = list(map(TrainingInput.from_state, stored["inputs"]))
        return CutSettings.from_state(stored["cut"]), stored["frozen"], inputs


def _split_snapshot(state: State) -> tuple[State, dict[int, int]]:
    with read_state(state, "snapshot") as stored:
        return stored["engine"], stored["learned_offsets"]
