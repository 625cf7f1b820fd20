from drumlin.models.persistence.migrations import migrate_document
from drumlin.service.adapters.kafka.positions import PartitionPosition
from drumlin.service.core.settings import ModelSettings
from drumlin.service.storage.manifest import Manifest


def test_kafka_position_has_no_first_record():
    state = migrate_document({"offset": 9, "last": [8, 123], "tombstones": 2, "skipped": 1}, 1)
    assert PartitionPosition.from_state(state) == PartitionPosition(9, [8, 123], 2, 1)


def test_model_unwraps_no_envelope():
    settings = {key: value for key, value in ModelSettings().to_state().items() if key != "reveal"}
    state = migrate_document({"uid": "1", "source": "a file", "settings": settings}, 1)
    assert not Manifest.from_state(state).unwraps_envelopes
