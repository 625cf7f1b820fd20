"""Encodes points as Avro messages in a schema registry's wire format."""

import io
import itertools

import fastavro
import numpy as np

from testkit.harness import KEY_FIELD
from testkit.servers.schema_registry import SchemaRegistry


class AvroEncoder:
    def __init__(self, registry: SchemaRegistry, width: int, has_keys: bool) -> None:
        self._registry = registry
        self._fields = [{"name": f"x{column}", "type": "double"} for column in range(width)]
        self._fields += [{"name": KEY_FIELD, "type": "string"}] if has_keys else []
        self._version_numbers = itertools.count(1)
        self.register_version()

    def register_version(self) -> None:
        """Give later messages a schema id that no worker has cached."""
        schema = {"type": "record", "name": f"EventV{next(self._version_numbers)}", "fields": self._fields}
        self._header = self._registry.register_schema("events-value", schema)
        self._schema = fastavro.parse_schema(schema)

    def encode_points(self, points: np.ndarray, keys: np.ndarray | None) -> list[bytes]:
        rows = points.round(4).tolist()
        if keys is not None:
            rows = [[*row, f"d{key}"] for row, key in zip(rows, keys.tolist(), strict=True)]
        return list(map(self._encode_row, rows))

    def _encode_row(self, row: list[float | str]) -> bytes:
        record, buffer = dict(zip((field["name"] for field in self._fields), row, strict=True)), io.BytesIO()
        fastavro.schemaless_writer(buffer, self._schema, record)
        return self._header + buffer.getvalue()
