"""Lists the files of a directory or a glob, and the rotated files of a log, oldest first."""

import glob
import re
from collections.abc import Iterable
from pathlib import Path

from ..addresses import COMPRESSION_SUFFIX, is_glob
from .readers import InputError

MAX_ROTATION_INDEX_DIGITS = 3  # A longer number is a date or a time.
# What logrotate, Log4j, Logback and Python's handlers add to a name: an index, a date, or `old`.
_ROTATION_LABEL = r"[._-](?:\d[\d._:T-]*?|old)"


def is_file_set(address: str) -> bool:
    return is_glob(address) or Path(address).is_dir()


def list_files(address: str) -> list[Path]:
    """Return the files that `address` names. Hidden files and markers such as `_SUCCESS` are left out."""
    if not is_file_set(address):
        return [Path(address)]
    if is_glob(address):
        paths = list(map(Path, glob.iglob(address, recursive=True)))  # noqa: PTH207 (it may be absolute)
    else:
        names = map(Path, glob.iglob("**", root_dir=address, recursive=True))  # noqa: PTH207 (skips hidden files)
        paths = [address / name for name in names if not any(part.startswith("_") for part in name.parts)]
    if not (files := sort_by_age(filter(Path.is_file, paths))):
        raise InputError(f"there is no file in {address}")
    return files


def list_rotated_files(path: Path) -> list[Path]:
    """Return the files beside `path` that are named like rotated copies of it."""
    name, stem, suffix = map(re.escape, (path.name, path.stem, path.suffix))
    pattern = re.compile(
        f"(?:{name}(?:{_ROTATION_LABEL})?|{stem}{_ROTATION_LABEL}{suffix}){COMPRESSION_SUFFIX}?"
    )
    return [
        item
        for item in path.parent.glob("*")
        if pattern.fullmatch(item.name) and item != path and item.is_file()
    ]


def select_later_rotations(rotated: Path, candidates: Iterable[Path]) -> list[Path]:
    """Return the `candidates` that are named by the scheme of `rotated`, and were rotated after it."""
    family = [path for path in candidates if _get_scheme(path) == _get_scheme(rotated)]
    name = _get_plain_name(rotated)
    if re.search(rf"\d{{{MAX_ROTATION_INDEX_DIGITS + 1}}}|\.\d+$", name):
        ordered = sort_by_age({rotated, *family})
    else:  # An index before the suffix grows with age in Logback, and falls with it in Log4j.
        ordered = sorted({rotated, *family}, key=lambda path: (path.stat().st_mtime_ns, path))
    return ordered[ordered.index(rotated) + 1 :]


def sort_by_age(paths: Iterable[Path]) -> list[Path]:
    """Sort by name, with numbers by value, and the rotated files of a log before the log itself."""

    def get_sort_key(path: Path) -> tuple[object, ...]:
        name = _get_plain_name(path)
        match = re.fullmatch(
            rf"(.+\.[A-Za-z]\w*?)(?:\.(\d{{1,{MAX_ROTATION_INDEX_DIGITS}}})|({_ROTATION_LABEL}))", name
        )
        base, index, label = match.groups() if match else (name, None, None)
        return (
            _pad_numbers(str(path.parent / base)),
            not match,
            -int(index or 0),
            _pad_numbers(label or ""),
            path,
        )

    return sorted(paths, key=get_sort_key)


def _pad_numbers(text: str) -> str:
    return re.sub(r"\d+", lambda match: match[0].zfill(20), text)


def _get_plain_name(path: Path) -> str:
    return re.sub(f"{COMPRESSION_SUFFIX}$", "", path.name)


def _get_scheme(path: Path) -> str:
    return re.sub(r"\d+", "0", _get_plain_name(path))
