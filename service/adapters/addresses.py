"""Parses addresses, and redacts their secrets for display."""

import glob
import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qsl, unquote

from ..core.errors import UsageError

MAX_PORT = 65535
REDIS_SCHEMES = ("redis", "rediss", "redis+sentinel", "rediss+sentinel")
COMPRESSION_SUFFIX = r"(?:\.(?:gz|zst|zstd|bz2|xz))"
_HOST = r"(?:[\w.-]+|\[[\w:.%]+\])(?::\d{1,5})?"
# The credentials match lazily, up to a well-formed remainder, so a password may contain any character.
_URL = re.compile(rf"([\w+]+)://(?:(.*?)@)??({_HOST}(?:,{_HOST})*)(/[^?@]*)?(?:\?(\w+=.*)?)?", re.DOTALL)
_MALFORMED_URL = re.compile(
    r"(?:kafka|rediss?(?:\+sentinel)?|https?)(?::/|//)|(?:[^/]*@)?[\w.-]+:\d{2,5}(?:$|[/,?])|[^/]*://",
    re.IGNORECASE,
)
_SECRET_PATTERNS = (
    (re.compile(r"(://)[^/@\s:]*:[^/@]*\s[^/@]*@"), r"\1"),  # A password with a space.
    (re.compile(r"(\bhttps?://)(?:\S*@)?([^/?\s]+)[/?][^\s'\"]+", re.IGNORECASE), r"\1\2/..."),
    (re.compile(r"(://)\S*@"), r"\1"),
    (re.compile(r"((?:password|secret|token)=)[^&\s'\"]+", re.IGNORECASE), r"\1***"),
)


def redact_secrets(text: str) -> str:
    """Remove credentials from `text`, including a webhook's path, which acts as its password."""
    for pattern, replacement in _SECRET_PATTERNS:
        text = pattern.sub(replacement, text)
    return text


def get_scheme(address: str) -> str | None:
    """Return None for a path. A mistyped server address raises, so that it does not become a file name."""
    scheme, separator, _ = address.partition("://")
    if separator and scheme.replace("+", "").isalnum():
        return scheme.lower()
    if _MALFORMED_URL.match(address) and not Path(address).exists():
        host = address.rpartition("@")[2].partition("/")[0]
        raise UsageError(
            f"{host} looks like a server: start it with kafka://, redis:// or https:// (./ for a file)"
        )
    return None


def expand_path(address: str) -> Path:
    """Expand `~`, which no shell has done for an address from the config file."""
    return Path(os.path.expanduser(address))  # noqa: PTH111 (pathlib's raises for an unknown user)


def is_glob(address: str) -> bool:
    """A file whose name has a wildcard character is not a pattern."""
    return bool(re.search(r"[*?[]", address)) and not Path(address).exists()


def contains_path(address: str, path: Path) -> bool:
    """Whether a directory or glob `address` would list `path`. Hidden files are never listed."""
    root = expand_path(address).resolve()
    if is_glob(str(root)):
        return bool(re.match(glob.translate(str(root), recursive=True), str(path)))
    return (
        root.is_dir()
        and root in path.parents
        and not any(part.startswith((".", "_")) for part in path.relative_to(root).parts)
    )


@dataclass(frozen=True, repr=False)
class Url:
    """Unlike `urlsplit`, this takes a list of hosts, and a password with `#`, `/` or `?` in it."""

    scheme: str
    username: str | None
    password: str | None
    hosts: str
    path: str
    query: dict[str, str]

    @classmethod
    def parse(cls, address: str) -> Url:
        match = _URL.fullmatch(address)
        if not match or any(int(port) > MAX_PORT for port in re.findall(r":(\d+)(?:,|$)", match[3])):
            # The message omits the address: if it does not parse, any part may be the password.
            scheme = get_scheme(address)
            form = "host:9092/topic" if scheme == "kafka" else "host:6379/0"
            form = "host:26379/service/0" if "+sentinel" in (scheme or "") else form
            raise UsageError(f"an address is not of the form {scheme}://{form}")
        username, _, password = (match[2] or "").partition(":")
        return cls(
            match[1].lower(),
            unquote(username) or None,
            unquote(password) or None,
            match[3],
            unquote(match[4] or "").strip("/"),
            dict(parse_qsl((match[5] or "").replace("+", "%2B"), keep_blank_values=True)),
        )

    def __str__(self) -> str:
        stream = f"?stream={self.query['stream']}" if "stream" in self.query else ""
        return f"{self.scheme}://{self.hosts}/{self.path}{stream}"
