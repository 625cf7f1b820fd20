"""Tells log messages, which a program prints from templates, from free text and from categories."""

from collections.abc import Sequence

from ..redaction.names import split_words
from .template_clusterer import TemplateClusterer

MESSAGE_WORDS = frozenset({"message", "msg", "log", "line", "logline"})
MAX_SAMPLE_SIZE = 1000
MIN_FREE_TEXT_SAMPLE = 100  # A program's first messages may all differ.
# Logs of eight systems have under 0.2 templates a message, and five sets of short texts over 0.9.
MAX_TEMPLATES_PER_MESSAGE = 0.6
MIN_LETTER_FRACTION = 0.7  # Of the characters of free text, spaces included.
MIN_WORDS_PER_TEXT = 1.5
MAX_DISTINCT_WORDS = 0.9  # As a share of all words. Generated names and keys have more.
FIRST_UNSPACED_SCRIPT = "\u0e00"  # Thai. Chinese and Japanese follow it.


def has_message_name(path: Sequence[str]) -> bool:
    """Whether the field is named like a log's message. `error_message` and `chat.message` are not."""
    words = [word for key in path for word in split_words(key)]
    return (
        bool(words)
        and words[-1] in MESSAGE_WORDS
        and {"log", "short", "raw", "fields", "payload", "json"}.issuperset(words[:-1])
    )


def are_natural_language(texts: Sequence[str]) -> bool:
    """Whether `texts` are mostly letters, in words that recur. Some scripts are written without spaces."""
    sample = " ".join(text[:200] for text in texts[:MAX_SAMPLE_SIZE])
    if sum(character.isalpha() or character == " " for character in sample) < MIN_LETTER_FRACTION * len(
        sample
    ):
        return False
    if max(sample, default="") >= FIRST_UNSPACED_SCRIPT:
        return True
    words = sample.lower().split()
    has_recurring_words = len(words) < MAX_SAMPLE_SIZE or len(set(words)) <= MAX_DISTINCT_WORDS * len(words)
    return len(words) >= MIN_WORDS_PER_TEXT * min(len(texts), MAX_SAMPLE_SIZE) and has_recurring_words


def are_log_messages(texts: Sequence[str], is_named_message: bool) -> bool:
    """Without such a name, different texts must share templates; a repeated text is no evidence."""
    texts = texts[:MAX_SAMPLE_SIZE]
    if is_named_message and (len(texts) < MIN_FREE_TEXT_SAMPLE or not are_natural_language(texts)):
        return True
    model = TemplateClusterer()
    model.learn_many(sample := texts if is_named_message else list(dict.fromkeys(texts)))
    return model.n_clusters <= MAX_TEMPLATES_PER_MESSAGE * len(sample)
