"""`drumlin export` and `drumlin import`."""

import logging
import secrets
from pathlib import Path

import msgspec

from ....models.persistence import StateError, dumps
from ...adapters.atomic_files import write_atomically
from ...core.errors import IncompatibleStateError, UsageError
from ...core.ports import Store
from ...storage.export import ModelExport
from ..arguments import validate_model_name
from ..store_access import resolve_unkeyed_name, run_with_store

log = logging.getLogger(__name__)


def export_model(file: Path, state: str, name: str | None) -> None:
    async def read_export(store: Store) -> ModelExport:
        return await ModelExport.from_store(store, await resolve_unkeyed_name(store, state, name))

    export = run_with_store(state, read_export)
    try:
        if file.is_file() and file.stat().st_size:
            ModelExport.from_bytes(file.read_bytes())
        temporary_path = file.with_name(f".{file.name}.{secrets.token_hex(4)}")
        with write_atomically(file, temporary_path, is_private=True) as output:
            output.write(dumps(export))
    except StateError, msgspec.ValidationError:
        raise IncompatibleStateError(
            f"{file} exists and is not an export, so it was left as it is: name another file"
        ) from None
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot write {file}: {getattr(error, 'strerror', error)}") from None
    log.info("exported the model %r to %s", export.name, file)


def import_model(file: Path, state: str, name: str | None) -> None:
    try:
        export = ModelExport.from_bytes(file.read_bytes())
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}") from None
    except (StateError, msgspec.ValidationError) as error:
        raise IncompatibleStateError(f"cannot import {file}: {error}") from None
    export.verify_entries()
    new_name = validate_model_name(name or export.name)
    if not run_with_store(state, lambda store: export.write_to_store(store, new_name), create=True):
        raise IncompatibleStateError(
            f"the store already has a model {new_name!r}: use another --name, or `drumlin reset` it first"
        )
    log.info("imported the model %r", new_name)
