"""Words in a field's name. They decide where its values cannot tell a code or a time from a measurement."""

from ..redaction.names import split_words
from .flattening import Path

ID_WORDS = frozenset({"id", "uuid", "guid", "uid", "pid", "tid", "pk", "key", "hash", "sku", "phone", "imei"})
CODE_WORDS = frozenset(
    {"code", "status", "type", "kind", "category", "class", "version", "errno", "opcode", "mcc"}
    | {"port", "sport", "dport", "srcport", "dstport", "mask", "flags", "bitmask"}
    | {"zip", "zipcode", "postcode"}
)
SERIAL_WORDS = frozenset({"no", "nr", "num", "number", "ref", "serial"})
COUNTER_WORDS = frozenset({"seq", "sequence", "seqno", "lsn"})
DATE_WORDS = frozenset({"date", "datetime", "timestamp", "when", "day"})
TIME_WORDS = DATE_WORDS | {"ts", "t", "time", "at", "epoch", "created", "updated", "modified", "expires"}
CALENDAR_WORDS = frozenset(
    {"minute", "hour", "day", "weekday", "dow", "dayofweek", "weekend", "week", "month", "quarter", "year"}
)
MONEY_WORDS = frozenset(
    {"price", "amount", "cost", "total", "fee", "fare", "salary", "revenue", "balance", "payment", "cents"}
    | {"charge", "spend", "budget", "rent", "refund", "paid", "usd", "eur", "gbp"}
)


def split_name(path: Path) -> list[str]:
    """Split the last key of `path` into at least one lowercase word."""
    return split_words(path[-1]) or [""]
