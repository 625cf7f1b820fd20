"""Classification of field names. The deny list covers that of Sentry's SDK (`sentry_sdk.scrubber`).

Only a name's end counts, ignoring case and punctuation: `accessToken` is sensitive, `token_count` is not.
"""

import re
from enum import IntEnum
from functools import lru_cache
from itertools import accumulate
from string import ascii_lowercase


class NameKind(IntEnum):
    ORDINARY = 1
    IDENTIFIER = 2  # A bare number in such a field is not tested as a card number.
    QUALIFIER = 3  # The preceding part of the name decides, as in `password_hash`.
    AMBIGUOUS = 4  # Text and long integers are sensitive. Measurements, such as `session.seconds`, are not.
    SECRET = 5  # Every value but a flag is sensitive.


# The ids of these are not card numbers. Any other id may be, as `payer_id` or `source_id` is in some systems.
_RECORD_NOUNS = """
    order invoice transaction txn tx event record message msg request req trace span correlation job task
    ticket booking shipment tracking item product post tweet
"""
_SUFFIXES = {
    NameKind.SECRET: """
        password passwords passwd passphrase passcode pwd pw secret secrets credential credentials apikey
        apikeys privatekey accesskey secretkey signingkey encryptionkey licensekey subscriptionkey
        authorization cookie cookies accesstokens refreshtokens apitokens authtokens otp totp pin pincode cvv
        cvc securitycode ssn socialsecuritynumber cardnumber cardno cardnum ccnumber ccnum connectionstring
    """,
    NameKind.AMBIGUOUS: """
        token auth authentication bearer jwt pass session sessionid sessid connectsid csrf xsrf symfony email
        emails pan creditcard iban phone phonenumber xforwardedfor xrealip ipaddress remoteaddr
    """,
    NameKind.QUALIFIER: """
        value hash confirm confirmation repeat old new plain plaintext raw header string key address addr
    """,
    NameKind.IDENTIFIER: """
        order invoice sku seq sequence offset timestamp ts time ns nanos micros bytes imei ordernumber orderno
        ordernum orderref invoicenumber invoiceno trackingnumber serialnumber
    """
    + " ".join(noun + ending for noun in _RECORD_NOUNS.split() for ending in ("id", "ids")),
}
KINDS_BY_SUFFIX = {suffix: kind for kind, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
# These also end other words, such as "span", "voicemail" and "possession", so they must start a word.
WHOLE_WORD_SUFFIXES = frozenset(
    {"pw", "otp", "pin", "ssn", "auth", "pass", "session", "email", "emails", "pan", "iban", "phone"}
    | set(_SUFFIXES[NameKind.IDENTIFIER].split())
)
_MAX_SUFFIX_LENGTH = max(map(len, KINDS_BY_SUFFIX))
_MAX_CLASSIFIED_LENGTH = 100
_NAME_BREAK = re.compile(
    r'["\\]|[^ -~]'
)  # A suffix does not span a quote, a backslash or a non-ASCII letter.
_NON_LETTERS = bytes(set(range(256)) - set(ascii_lowercase.encode()))
_SENSITIVE_SUFFIX = re.compile(
    "|".join(suffix for suffix, kind in KINDS_BY_SUFFIX.items() if kind >= NameKind.AMBIGUOUS).encode()
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


def split_words(name: str) -> list[str]:
    """Split `name` into lowercase words: `userID` and `user_id` both give user, id."""
    return [word.lower() for word in _WORD.findall(name)]


def may_have_sensitive_name(text: str) -> bool:
    """False only if `classify_name` is below AMBIGUOUS for every part of `text`. It is much faster."""
    letters = text.encode("ascii", "ignore").lower().translate(None, _NON_LETTERS)
    return bool(_SENSITIVE_SUFFIX.search(letters))


def classify_name(name: str) -> NameKind:
    """
    >>> [classify_name(name).name for name in ("DB_PASSWORD", "emailAddress", "order_id", "token_count")]
    ['SECRET', 'AMBIGUOUS', 'IDENTIFIER', 'ORDINARY']
    """
    return _classify_ending(name[-_MAX_CLASSIFIED_LENGTH:])


@lru_cache(maxsize=16_384)
def _classify_ending(name: str) -> NameKind:
    words = next(filter(None, map(split_words, _NAME_BREAK.split(name)[::-1])), [])
    letters, word_starts = "".join(words), {0, *accumulate(map(len, words))}
    kind, start = _match_longest_suffix(letters, word_starts)
    if kind is not NameKind.QUALIFIER:
        return kind
    kind, _ = _match_longest_suffix(letters[:start], word_starts)
    return kind if kind >= NameKind.AMBIGUOUS else NameKind.ORDINARY


def _match_longest_suffix(letters: str, word_starts: set[int]) -> tuple[NameKind, int]:
    for start in range(max(0, len(letters) - _MAX_SUFFIX_LENGTH), len(letters)):
        suffix = letters[start:]
        if suffix in KINDS_BY_SUFFIX and (start in word_starts or suffix not in WHOLE_WORD_SUFFIXES):
            return KINDS_BY_SUFFIX[suffix], start
    return NameKind.ORDINARY, 0
