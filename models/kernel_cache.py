"""Compiled kernels on disk: the read-only bundle that a wheel holds, and a writable cache for the rest.

numba's own cache is valid for one install path and one CPU model, so it cannot be shipped. It also misses
changes to the constants and kernels that a file imports. Here each module has a directory named by a hash of
its source and of everything that it imports, transitively, from its top-level package. Each signature is one
file in it, so concurrent processes share no index.
"""

import ast
import hashlib
import os
import re
import shutil
import sys
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime.nrt import rtsys

from .kernel_targets import list_supported_targets

BUNDLE_DIRECTORY_NAME = "_kernels"  # In the top-level package.
CACHE_DIRECTORY_NAME = "drumlin-kernels"
MAX_VERSIONS_PER_MODULE = 4  # Switching between a few branches or installs compiles nothing.
MAX_UNUSED_SECONDS = 30 * 24 * 3600  # Removes the directories of modules that no longer exist.

# Parsing the import statements alone is much faster than parsing whole files. A kernel cannot use a lazy one.
_IMPORT_STATEMENT = re.compile(rb"^(from [\w.]+ import (?:\([^)]*\)|.+)|import [\w.]+)", re.MULTILINE)


_config: Any = numba.config


class KernelCache(NullCache):
    """Replaces the cache of one numba dispatcher."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self._function = function
        self._directory_name = f"{function.__module__}-{_hash_sources(function.__module__)}"
        self._options = {
            name: sorted(value) if isinstance(value, set) else value for name, value in options.items()
        }

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)  # `context.refresh()` would also import all that only the compiler needs.
        for path in self._list_candidate_paths(signature, context.codegen().magic_tuple()):
            try:
                payload = zlib.decompress(path.read_bytes())
            except OSError, zlib.error:  # A missing or damaged file.
                continue
            with suppress(OSError):
                os.utime(path.parent)  # Its modification time is the time of last use.
            return CompileResult._rebuild(context, *serialize.loads(payload))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        """Write to the first writable cache root. With none, the next process compiles again."""
        if result.library.has_dynamic_globals:
            warnings.warn(f"{self._function.__name__} embeds addresses, so it is not cached", stacklevel=1)
            return
        content = zlib.compress(serialize.dumps(result._reduce()))
        file_name = self._build_file_name(signature, result.codegen.magic_tuple())
        for root in _list_cache_roots():
            directory = root / self._directory_name
            with suppress(OSError):
                directory.mkdir(parents=True, exist_ok=True)
                partial_path = directory / f"{file_name}.{os.getpid()}.tmp"
                partial_path.write_bytes(content)
                partial_path.replace(directory / file_name)
                _remove_stale_directories(directory, self._function.__module__)
                return

    def _list_candidate_paths(self, signature: Any, target: tuple[str, str, str]) -> Iterator[Path]:
        """The bundle comes first, so that an install always runs the same code, which rounds the same way."""
        bundle = _get_package_directory(self._function.__module__) / BUNDLE_DIRECTORY_NAME
        for cpu_name in [_config.CPU_NAME] if _config.CPU_NAME else list_supported_targets():
            yield bundle / self._directory_name / self._build_file_name(signature, (target[0], cpu_name, ""))
        for root in _list_cache_roots():
            yield root / self._directory_name / self._build_file_name(signature, target)

    def _build_file_name(self, signature: Any, target: tuple[str, str, str]) -> str:
        """`target` is LLVM's triple, CPU name and CPU features."""
        function = self._function
        closure = serialize.dumps([cell.cell_contents for cell in function.__closure__ or ()])
        compiler = (sys.implementation.cache_tag, sys.abiflags, numba.__version__, llvmlite.__version__)
        settings = (self._options, _config.BOUNDSCHECK, int(_config.OPT))
        key = (function.__code__.co_firstlineno, closure, signature, target, compiler, settings)
        return f"{function.__name__}-{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.kernel"


def _list_cache_roots() -> list[Path]:
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    parents: list[str | Path] = (
        [_config.CACHE_DIR] if _config.CACHE_DIR else [Path(__file__).parent / "__pycache__", user_cache]
    )
    return [Path(parent, CACHE_DIRECTORY_NAME) for parent in parents]


def _get_package_directory(module_name: str) -> Path:
    return Path(sys.modules[module_name.partition(".")[0]].__path__[0])


@cache
def _hash_sources(module_name: str) -> str:
    package_directory = _get_package_directory(module_name)
    sources: dict[str, bytes] = {}
    pending = [module_name]
    while pending:
        name = pending.pop()
        if name not in sources and name.partition(".")[0] == package_directory.name:
            sources[name], imported_names = _read_module(package_directory.parent, name)
            pending += imported_names
    return hashlib.sha256(b"\0".join(sources[name] for name in sorted(sources))).hexdigest()[:16]


@cache
def _find_source_file(root: Path, module_name: str) -> Path | None:
    path = root.joinpath(*module_name.split("."))
    return next(filter(Path.is_file, [path / "__init__.py", path.with_suffix(".py")]), None)


@cache
def _read_module(root: Path, module_name: str) -> tuple[bytes, list[str]]:
    """Return the source of `module_name` and the names of the modules that it imports."""
    path = _find_source_file(root, module_name)
    if path is None:
        return b"", []
    source = path.read_bytes()
    package_name = ".".join(path.relative_to(root).parent.parts)
    imported_names = []
    for statement in ast.parse(b"\n".join(_IMPORT_STATEMENT.findall(source))).body:
        if isinstance(statement, ast.Import):
            imported_names.append(statement.names[0].name)
        elif isinstance(statement, ast.ImportFrom):
            parent = resolve_name("." * statement.level + (statement.module or ""), package_name)
            for alias in statement.names:
                submodule = f"{parent}.{alias.name}"
                imported_names.append(submodule if _find_source_file(root, submodule) else parent)
    return source, imported_names


def _remove_stale_directories(current: Path, module_name: str) -> None:
    last_used = {}
    for directory in current.parent.iterdir():
        with suppress(FileNotFoundError):  # Another process removed it.
            last_used[directory] = directory.stat().st_mtime
    expiry_time = current.stat().st_mtime - MAX_UNUSED_SECONDS
    versions = [directory for directory in last_used if directory.name.startswith(f"{module_name}-")]
    versions.sort(key=last_used.__getitem__, reverse=True)
    expired = [directory for directory, timestamp in last_used.items() if timestamp < expiry_time]
    for directory in {*versions[MAX_VERSIONS_PER_MODULE:], *expired}:
        shutil.rmtree(directory, ignore_errors=True)
