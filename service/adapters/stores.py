"""Opens the store at an address."""

from ..core.errors import UsageError
from ..core.ports import Store
from .addresses import REDIS_SCHEMES, Url, expand_path, get_scheme, redact_secrets
lazy from .redis.store import RedisStore
lazy from .sqlite import SqliteStore


async def open_store(address: str, *, create: bool = True) -> Store:
    """Without `create`, a SQLite file must exist already."""
    scheme = get_scheme(address)
    if scheme is None and address != "-":
        return await SqliteStore.open(expand_path(address), create=create)
    if scheme in REDIS_SCHEMES:
        return await RedisStore.open(Url.parse(address), is_writer=create)
    raise UsageError(
        f"--state takes redis://host:6379/0 or the path of a SQLite file, not {redact_secrets(address)}"
    )
