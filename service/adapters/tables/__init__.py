"""Assignments as a CSV or Parquet table."""

from pathlib import Path

from ...core.settings import DestinationSettings
from ..addresses import expand_path

TABLE_SUFFIXES = (".csv", ".parquet")


def find_table_path(settings: DestinationSettings) -> Path | None:
    """Return None unless `settings` name a table."""
    is_table = settings.stream == "assignments" and settings.address.lower().endswith(TABLE_SUFFIXES)
    return expand_path(settings.address) if is_table and settings.is_local else None
