"""Merges rows into a Parquet file."""

from pathlib import Path
from typing import Any, BinaryIO

from pyarrow import compute, parquet

from .rows import ReplacedRowFinder, cast_table, unify_schemas

MAX_ROW_GROUP_VALUES = 2**22


def read_columns(path: Path) -> list[str]:
    return list(parquet.read_schema(path).names)


def merge_rows(old_path: Path | None, new_rows: Any, output: BinaryIO) -> None:
    schemas = [parquet.read_schema(old_path), new_rows.schema] if old_path else [new_rows.schema]
    schema = unify_schemas(
        schemas, lambda name: [new_rows[name], parquet.read_table(old_path, columns=[name]).column(0)]
    )
    group_rows = MAX_ROW_GROUP_VALUES // len(schema)
    with parquet.ParquetWriter(output, schema) as writer:
        if old_path:
            finder = ReplacedRowFinder(new_rows)
            with parquet.ParquetFile(old_path, pre_buffer=False) as file:
                for batch in file.iter_batches(group_rows, use_threads=False):
                    kept = batch.filter(compute.invert(finder.find_replaced(batch)))
                    writer.write_table(cast_table(kept, schema))
        writer.write_table(cast_table(new_rows, schema), group_rows)
