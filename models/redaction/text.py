"""Redaction of sensitive values inside text. Every pattern takes time linear in the text's length."""

import re

from .names import NameKind, classify_name, may_have_sensitive_name

MARKER_PREFIX = "[redacted"
REDACTED, REDACTED_CARD, REDACTED_EMAIL, REDACTED_TOKEN = (
    f"{MARKER_PREFIX}{suffix}]" for suffix in ("", " card", " email", " token")
)
REASONS_BY_MARKER = {
    REDACTED: "its name marks it as confidential",
    REDACTED_CARD: "holds card numbers",
    REDACTED_EMAIL: "holds email addresses",
    REDACTED_TOKEN: "holds access tokens or keys",
}
MIN_CARD_DIGITS, MAX_CARD_DIGITS = 13, 19
MAX_MEASUREMENT_DIGITS = 5  # Under an ambiguous name, a longer integer is a code or a number of an account.
FLAG_TEXTS = frozenset({"", "-", "0", "1", "true", "false", "yes", "no", "null", "none"})

# What follows each prefix, which its issuer chose so that scanners can find it.
_TOKEN_BODIES = {
    "eyJ": r"[\w=-]{6,}+\.[\w=-]*+\.[\w=.-]*",  # A JWT.
    "AKIA": r"[A-Z0-9]{16}\b",
    "ASIA": r"[A-Z0-9]{16}\b",
    "AIza": r"[\w-]{30,}",
    "hooks.slack.com/": r"[\w/]{20,}",
    **dict.fromkeys(("ghp_", "gho_", "ghs_", "ghu_", "github_pat_", "glpat-"), r"[\w-]{16,}"),
    **dict.fromkeys(("sk_live_", "sk_test_", "rk_live_", "xoxb-", "xoxp-", "whsec_"), r"[\w-]{8,}"),
    **dict.fromkeys(("sk-proj-", "sk-ant-"), r"[\w-]{16,}"),
}
_TOKEN_PREFIXES = (*map(str.lower, _TOKEN_BODIES), "bearer", "basic ", "-----begin")
_QUERY_PARAMETERS = ("?key=", "&key=", "?sig=", "&sig=", "signature=")
# Text changes only if it has one of these (in any case), a sensitive name or the digits of a card.
TRIGGERS = (*_TOKEN_BODIES, *_QUERY_PARAMETERS, "@", "%40", "%3d", "bearer%", "basic ", "-----begin")

_TOKEN = re.compile(
    "|".join(rf"(?<![A-Za-z0-9_-]){re.escape(prefix)}{body}" for prefix, body in _TOKEN_BODIES.items())
    + r"|\b(?i:bearer)(?: +|%20)(?:(?=[a-z]*+[\w~+/=-])[\w.~+/=-]{4,}|[a-z]{16,}|[a-z]++$)"
    + r"|\b(?i:basic) (?=.[A-Za-z0-9+/]{0,20}?[A-Z0-9])(?=.{0,20}?[a-z])"
    + r"(?:[A-Za-z0-9+/]{4}){2,}+(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?(?![\w=])"
    + r"|-----BEGIN [A-Z ]{0,30}PRIVATE KEY(?s:.*?)(?:-----END [A-Z ]{0,40}-----|\Z)"
)
_URL_CREDENTIALS = re.compile(r"(?<=://)(?:[^\s/:@]{0,256}+:(?!\d+/)[^\s\"]{0,256}|[^\s/?#\"]{1,256})(?=@)")
_QUERY_SECRET = re.compile(rf"({'|'.join(map(re.escape, _QUERY_PARAMETERS))})[^\s&\"']+", re.IGNORECASE)
_EMAIL = re.compile(
    r"[\w.%+'-]{1,64}(?:@|%40)(?:[\w-]{1,63}+\.){1,8}"
    r"(?!(?:png|jpe?g|gif|svg|webp|service)\b)[^\W\d_]{2,24}+(?!\.?\w)"
)
_HAS_EMAIL_DOMAIN = re.compile(r"(?:@|%40)[\w-]{1,63}+\.")
_NAME_AND_SEPARATOR = re.compile(
    r"(?<![\w.-])(?P<name>(?P<option>-)?+[\w.-]++)"
    r"""(?P<separator>\\?["']?\]? {0,4}(?:=>?|:(?!//)|%3[dD]) {0,8}| is | (?=\\?["'])"""
    r"| (?=[^\s-])(?(option)|(?=[^\s\d]*+\d)))"  # After a space, only an option's value needs no digit.
)
_STRUCTURE_START = re.compile(r"""\[?\{ ?\\?["']|\[\\?["']""")  # Of a JSON or Python object or list.
_BRACKET = re.compile(r"[][{}]")
_HAS_SEPARATOR = re.compile(r"[ :=%]")
_QUOTED_VALUE = re.compile(r"""(\\?["'])(?P<value>(?:(?!\1)(?:\\.|.))*+)""")
_BARE_VALUE = re.compile(r"""(?P<value>[^\s&"']+)""")
_HEADER_VALUE = re.compile(r"""(?P<value>[^\r\n"]+)""")
_MEASUREMENT = re.compile(rf"-?\d{{1,{MAX_MEASUREMENT_DIGITS}}}(?:\.\d+)?")
_CARD_CANDIDATE = re.compile(
    r"(?<![A-Za-z0-9])(?<![0-9]\.)"
    r"(?=([0-9]{13,19}|[0-9]{4}([ -])(?:[0-9]{4}\2[0-9]{4}\2[0-9]{4}|[0-9]{6}\2[0-9]{4,5}))(?![A-Za-z0-9]))"
)
# The issuer prefixes and lengths of Visa, Mastercard, Mir, Amex, Diners, JCB, Maestro, Discover and UnionPay.
_CARD_NUMBER = re.compile(
    r"4\d{12}(?:\d{3}){0,2}|(?:5[0-8]|2[2-7])\d{14}|3[47]\d{13}|3[0689]\d{12}(?:\d\d)?|(?:35|6\d)\d{14,17}"
)
_HAS_CARD_DIGITS = re.compile(r"[0-9](?:[ -]?[0-9]){12}")


def is_card_number(digits: str) -> bool:
    """Whether `digits` have an issuer's prefix and length, and a valid Luhn checksum."""
    if not _CARD_NUMBER.fullmatch(digits):
        return False
    doubled = (sum(divmod(2 * int(digit), 10)) for digit in digits[-2::-2])
    return (sum(map(int, digits[::-2])) + sum(doubled)) % 10 == 0


def is_sensitive_text(text: str, kind: NameKind) -> bool:
    """Whether the whole of `text` is sensitive under a name of this `kind`."""
    if kind < NameKind.AMBIGUOUS or text.strip().lower() in FLAG_TEXTS or text in REASONS_BY_MARKER:
        return False
    return kind is NameKind.SECRET or not _MEASUREMENT.fullmatch(text)


def redact_text(text: str) -> str:
    """
    >>> redact_text("ann@example.org paid with 4242 4242 4242 4242 at https://shop/?token=a1b2&page=2")
    '[redacted email] paid with [redacted card] at https://shop/?token=[redacted]&page=2'
    """
    lowercase = text.lower()  # Each substring test is much faster than the pattern that it guards.
    if "://" in text and "@" in text:
        text = _URL_CREDENTIALS.sub(REDACTED, text)
    if any(map(lowercase.__contains__, _TOKEN_PREFIXES)):
        text = _TOKEN.sub(REDACTED_TOKEN, text)
    if ("@" in text or "%40" in text) and _HAS_EMAIL_DOMAIN.search(text):
        text = _EMAIL.sub(REDACTED_EMAIL, text)
    if _HAS_CARD_DIGITS.search(text):
        text = _redact_card_numbers(text)
    if "=" in text:
        text = _QUERY_SECRET.sub(rf"\1{REDACTED}", text)
    if _HAS_SEPARATOR.search(text) and may_have_sensitive_name(text):
        text = _redact_named_values(text)
    return text


def _redact_card_numbers(text: str) -> str:
    parts, end = [], 0
    for match in _CARD_CANDIDATE.finditer(text):
        if match.start() >= end and is_card_number(match[1].replace(match[2] or " ", "")):
            parts += [text[end : match.start()], REDACTED_CARD]
            end = match.end(1)
    return "".join([*parts, text[end:]])


def _redact_named_values(text: str) -> str:
    """Redact the values in `password=x`, `"token": "x"`, `--secret x` and `the password is x`."""
    parts, end = [], 0
    for match in _NAME_AND_SEPARATOR.finditer(text):
        name, separator = match["name"], match["separator"]
        if match.start() < end or (kind := classify_name(name)) < NameKind.AMBIGUOUS:
            continue
        if separator == ":" and text.endswith(":", 0, match.start()):
            continue  # One segment of a name such as `arn:aws:secretsmanager:secret:billing`.
        if _STRUCTURE_START.match(text, match.end()):
            parts += [text[end : match.end()], REDACTED]
            end = _find_structure_end(text, match.end())
            continue
        is_header = name.lower().endswith(("authorization", "cookie")) and ":" in separator
        quoted = _QUOTED_VALUE.match(text, match.end())
        value = quoted or (_HEADER_VALUE if is_header else _BARE_VALUE).match(text, match.end())
        if not value or not is_sensitive_text(value["value"].rstrip(",;}"), kind):
            continue
        if value["value"].startswith(MARKER_PREFIX) and not is_header:
            continue
        # Prose such as "session: opened" or "password for root" has a word where a secret would be.
        is_prose = (
            separator.isspace() or separator == " is " or (kind is NameKind.AMBIGUOUS and ":" in separator)
        )
        if is_prose and not (quoted or name.startswith("-") or _is_random_text(value["value"])):
            continue
        parts += [text[end : value.start("value")], REDACTED]
        end = value.end("value")
    return "".join([*parts, text[end:]])


def _find_structure_end(text: str, start: int) -> int:
    depth = 0
    for bracket in _BRACKET.finditer(text, start):
        depth += 1 if bracket[0] in "[{" else -1
        if not depth:
            return bracket.end()
    return len(text)


def _is_random_text(text: str) -> bool:
    return len(text) >= 6 and "=" not in text[:-2] and any(map(str.isdigit, text))
