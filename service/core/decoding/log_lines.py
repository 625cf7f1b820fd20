"""Parses a record of a plain-text log into fields: access logs, syslog, logfmt, or a header and a message.

Every pattern is anchored, and reads a bounded prefix or takes linear time.
"""

import re
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import msgspec

lazy from ....models.text.words import is_status_word

MAX_HEADER_LENGTH = 400
MAX_PREFIX_TOKENS = 6  # Before the timestamp, such as a file name, a record number and a host.

_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_CLOCK = r"\d\d?:\d\d:\d\d(?:[.,:]\d{1,9})?(?: [AP]M)?"
_ZONE = r"(?:Z| ?[-+]\d\d:?\d\d|[-+]\d\d| (?:UTC|GMT|CES?T|[ECMP][SD]T))?"
_DATE = rf"\d{{1,4}}[-/.]\d\d?(?:[-/.]\d{{1,4}})?|\d{{8}}|\d\d?[-/ ]{_MONTH}[-/ ]\d{{4}}|[IWEF]\d{{4}}"
_SYSLOG_TIME = rf"{_MONTH} [ \d]?\d {_CLOCK}"
_TIME = (
    rf"(?:[A-Z][a-z]{{2}},? )?(?:{_MONTH} [ \d]?\d,?(?: \d{{4}})? {_CLOCK}(?: \d{{4}})?"
    rf"|(?:(?:{_DATE})[-T _:])?{_CLOCK}{_ZONE})"
    r"|\d{4}-\d\d-\d\d[-T ]\d\d[.:]\d\d(?:\.\d\d(?:\.\d+)?)?|\d{6}(?:\d\d)?[ T]\d{6}Z?"
    r"|1\d{9}(?:\d{3}|\.\d+)?|(?<=\[) *\d+\.\d{6}"
)
_LEVEL_NAMES = """
    trace debug fine finer finest verbose info information notice warn warning error err severe critical crit
    alert emerg fatal panic dbg inf wrn ftl
"""
_LEVELS = frozenset(_LEVEL_NAMES.split())
_LEVELS_BY_LETTER = {"V": "verbose", "D": "debug", "I": "info", "W": "warning", "E": "error", "F": "fatal"}
_SYSLOG_LEVELS = "emerg", "alert", "crit", "err", "warning", "notice", "info", "debug"
_PREPOSITIONS = frozenset({"at", "in", "on", "to", "from", "since", "until", "by", "for", "of", "is", "was"})

_QUOTED = r'(?:[^"\\]++|\\.)*+'
_ACCESS_LINE = re.compile(
    r"(?:(?P<virtual_host>\S++) )?(?P<remote_addr>\S++) \S++ (?P<user>\S++) "
    rf"\[(?P<time>\d\d/{_MONTH}/\d{{4}}:[^\]]{{8,20}})\] "
    rf'"(?:(?P<method>[A-Z]++) (?P<path>[^\s"]++)(?: (?P<protocol>[^\s"]++))?|(?P<request>{_QUOTED}))" '
    rf'(?P<status>\d{{3}}) (?P<bytes>\d{{1,18}}|-)(?: "(?P<referrer>{_QUOTED})" "(?P<user_agent>{_QUOTED})")?'
    r"(?: (?P<extra>.*))?"
)
_RFC_5424_HEADER = re.compile(
    r"<(?P<priority>\d{1,3})>1 (?P<time>\S++) (?P<host>\S++) (?P<program>\S++) (?P<pid>\S++) "
    r'(?P<message_type>\S++) (?P<structured_data>-|(?:\[(?:[^\]"]++|"' + _QUOTED + r'")*+\])++) ?\ufeff?'
)
_PRIORITY = re.compile(r"<(\d{1,3})>")
_SYSLOG_TAG = r"(?P<program>[^\s:\[][^:\[]{0,47}?)\[(?P<pid>\d+)\](?: \([^\s]*\))?:"
_SYSLOG_SOURCE = re.compile(rf" (?P<host>\S+)(?: +(?:{_SYSLOG_TAG}|(?P<name>\S+):(?= )))?")
_TAGGED_SOURCE = re.compile(r" (?P<host>[\w.-]+) (?P<program>[^\s:\[]+)\[(?P<pid>\d+)\]:")
_IS_SYSLOG_TIME = re.compile(_SYSLOG_TIME).fullmatch
_LOGFMT_PAIR = re.compile(rf'([A-Za-z_@][\w.@/-]*+)=(?:"({_QUOTED})"|([^\s"]*+))(?: +|\Z)')
_ELEMENT = re.compile(
    rf"[\s,;|:]*+(?:\[?(?P<time>{_TIME})\]?(?![^\s,;|:\[])"
    r"|(?P<group>\[(?:[^\[\]]|\[[^\[\]]*+\])*+\]|\([^()\s]*+\))"
    r"|(?P<token>(?:[^\s|:\[,]|[:,](?=\d))++))"
)
_IS_LOGGER_NAME = re.compile(r"[A-Za-z][\w/-]*(?:\.[\w$-]+)++(?<!Exception)(?<!Error)(?::\d+\]?)?").fullmatch
_LOGCAT_TAG = re.compile(r" [^\s:]+ *:").match
_HAS_DIGIT = re.compile(r"\d").search
_MESSAGE_START = re.compile(r"[\s,|:]*+(?:-+ +)?")
_COLOR_CODE = re.compile(r"\x1b\[[0-9;]*m")
_DIGITS_TO_ONES = str.maketrans("0123456789", "1" * 10)


class HeaderLayout(NamedTuple):
    spans: tuple[tuple[str, slice], ...]  # Of the fields, by name.
    level: str | None
    sources: tuple[slice, ...]  # The other parts of the header.
    end: int


def convert_log_record(record: bytes) -> bytes:
    """Return the JSON message for one `record`, which may have several lines."""
    return msgspec.json.encode(parse_log_record(record.decode(errors="backslashreplace")))


def parse_log_record(record: str) -> dict[str, str]:
    """Return the fields of `record`. One with no recognized header has only `message`.

    >>> parse_log_record("09:30:00,120 WARN [pool-2] app.Db: took 900 ms")
    {'time': '09:30:00,120', 'level': 'warn', 'source': '[pool-2] app.Db', 'message': 'took 900 ms'}
    """
    if "\x1b" in record:
        record = _COLOR_CODE.sub("", record)
    line, line_break, continuation = record.strip().partition("\n")
    fields = parse_log_line(line.rstrip())
    if line_break:
        key = "msg" if "msg" in fields else "message"
        fields[key] = f"{fields.get(key, '')}\n{continuation}".lstrip()
    return fields


def parse_log_line(line: str) -> dict[str, str]:
    if '] "' in line and (match := _ACCESS_LINE.fullmatch(line)):
        fields = _get_present_fields(match)
        return fields | {"bytes": fields.get("bytes", "0")}  # Apache writes 0 as a dash.
    if fields := _parse_logfmt(line):
        return fields
    if match := _RFC_5424_HEADER.match(line):
        fields = _get_present_fields(match)
        level = _SYSLOG_LEVELS[int(fields.pop("priority")) % 8]
        return fields | {"level": level, "message": line[match.end() :]}
    if match := _PRIORITY.match(line):
        return {"level": _SYSLOG_LEVELS[int(match[1]) % 8]} | _parse_header(line[match.end() :])
    return _parse_header(line)


def _get_present_fields(match: re.Match[str]) -> dict[str, str]:
    return {name: value for name, value in match.groupdict().items() if value and value != "-"}


def _parse_logfmt(line: str) -> dict[str, str]:
    """Return no fields unless all of `line` is two or more `key=value` pairs."""
    fields, offset = {}, 0
    while match := _LOGFMT_PAIR.match(line, offset):
        key, quoted, bare = match.groups()
        fields[key], offset = bare if quoted is None else quoted, match.end()
        if quoted and "\\" in quoted:
            with suppress(msgspec.DecodeError):
                fields[key] = msgspec.json.decode(f'"{quoted}"')
    return fields if offset == len(line) and len(fields) > 1 else {}


def _parse_header(line: str) -> dict[str, str]:
    # Lines that differ only in their digits have the same layout, so most are found in the cache.
    layout = _find_layout(line[:MAX_HEADER_LENGTH].translate(_DIGITS_TO_ONES))
    fields = {name: line[span] for name, span in layout.spans}
    if (time := fields.get("time", "")).isdigit() and time[0] != "1":
        fields["sequence_number"] = fields.pop("time")  # The layout cannot tell it from a Unix time.
    if layout.level:
        fields["level"] = layout.level
    if layout.sources:
        source = " ".join([line[span] for span in layout.sources])
        fields["source_id" if source.replace(" ", "").isdigit() else "source"] = source
    fields["message"] = line[layout.end :]
    return fields


@lru_cache(maxsize=16_384)
def _find_layout(line: str) -> HeaderLayout:
    """Find the header, which ends with its last time, level, bracketed group, logger name or bar.

    Other tokens, such as thread numbers and host names, belong to it only if one of those follows them.
    """
    spans: dict[str, slice] = {}
    sources: list[slice] = []
    level = None
    offset = header_end = source_count = 0
    has_words = has_logger = False
    is_in_prefix = True  # The prefix precedes the time, and may hold a Unix time.
    while match := _ELEMENT.match(line, offset):
        kind, offset = match.lastgroup or "", match.end()
        text, span, is_in_header = match[kind], slice(*match.span(kind)), bool(spans or level)
        if kind == "time" and (is_in_prefix or not has_words):
            if text[0] in _LEVELS_BY_LETTER and text[1].isdigit():  # As glog writes: `I0301 09:30:00.120`.
                level, text = _LEVELS_BY_LETTER[text[0]], text[1:]
            spans.setdefault("time", slice(span.stop - len(text.lstrip()), span.stop))
            is_in_prefix &= text.isdigit()
            source = (_SYSLOG_SOURCE if _IS_SYSLOG_TIME(text) else _TAGGED_SOURCE).match(line, offset)
            if source and source["host"].strip("[]:").lower() not in _LEVELS:
                for name in _get_present_fields(source):
                    spans["program" if name == "name" else name] = slice(*source.span(name))
                header_end, source_count = source.end(), len(sources)
                break
        elif not level and (level := _parse_level(match, has_time=bool(spans))):
            is_in_prefix = False
        elif is_in_header and not has_words and _is_source_name(match):
            if _IS_LOGGER_NAME(text):
                if has_logger:  # A second dotted name starts the message.
                    break
                has_logger = True
            sources += [span] * bool(text.strip("-"))
        elif len(sources) - source_count < MAX_PREFIX_TOKENS and (
            _may_be_in_header(text, bool(level)) or (is_in_prefix and _may_be_in_prefix(text, not sources))
        ):
            sources.append(span)
            has_words |= text.isalpha()
            continue
        else:
            break
        header_end, source_count, has_words = offset, len(sources), False
    end = next(_MESSAGE_START.finditer(line, header_end)).end() if header_end else 0
    return HeaderLayout(tuple(spans.items()), level, tuple(sources[:source_count]), end)


def _parse_level(element: re.Match[str], has_time: bool) -> str | None:
    """A lowercase word is a level only if it is set off, since a message may start with `error`."""
    name, following = (element["token"] or element["group"] or "").strip("[]() "), _get_following(element)
    if (
        has_time
        and name in _LEVELS_BY_LETTER
        and (element["group"] or _LOGCAT_TAG(element.string, element.end()))
    ):
        return _LEVELS_BY_LETTER[name]
    is_set_off = element["group"] or (has_time and following.startswith((":", "\t", "  ", "|", " |")))
    return name.lower() if name.lower() in _LEVELS and (name.isupper() or is_set_off) else None


def _is_source_name(element: re.Match[str]) -> bool:
    text, following = element["token"], _get_following(element)
    if text is None:
        return bool(following) and not is_status_word(element["group"].strip("[]() "))
    is_set_off = following.lstrip().startswith("|") or (following == " - " and not is_status_word(text))
    return bool(following and (is_set_off or not text.strip("-") or _IS_LOGGER_NAME(text)))


def _may_be_in_header(token: str, has_level: bool) -> bool:
    return bool(token == "-" or _HAS_DIGIT(token) or (token.isupper() and not has_level))


def _may_be_in_prefix(token: str, is_first: bool) -> bool:
    """A word may precede the time, unless it starts the line or makes the time part of a sentence."""
    return token.startswith("[") or (not is_first and token not in _PREPOSITIONS)


def _get_following(element: re.Match[str]) -> str:
    return element.string[element.end() : element.end() + 3]
