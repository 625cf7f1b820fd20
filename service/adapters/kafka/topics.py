"""The topics that a Kafka address names. This module does not import aiokafka, which is slow to load."""

import re
from dataclasses import dataclass
from typing import Self

from ...core.errors import UsageError
from ...core.settings import Settings
from ..addresses import Url, get_scheme

_TOPIC_NAME = re.compile(r"[\w.-]{1,249}", re.ASCII)


@dataclass(frozen=True)
class TopicSelector:
    """Either sorted `names` or a `pattern`."""

    names: tuple[str, ...] = ()
    pattern: str | None = None

    @classmethod
    def from_url(cls, url: Url) -> Self:
        names, pattern = url.path.split(",") if url.path else [], url.query.get("pattern")
        if bool(names) == bool(pattern) or not all(map(_TOPIC_NAME.fullmatch, names)):
            raise UsageError(
                f"{url} must name its topics, as in kafka://host:9092/topic, kafka://host:9092/a,b "
                "or kafka://host:9092?pattern=REGEX"
            )
        selector = cls(tuple(sorted(set(names))), pattern)
        try:
            selector.compile_pattern()
        except re.PatternError as error:
            raise UsageError(f"pattern={pattern} is not a regular expression: {error.msg}") from None
        return selector

    @property
    def is_single(self) -> bool:
        return len(self.names) == 1

    @property
    def identity(self) -> str:
        if self.pattern:
            return f"the Kafka topics that match {self.pattern}"
        return f"the Kafka topic{'' if self.is_single else 's'} {', '.join(self.names)}"

    def compile_pattern(self) -> re.Pattern[str]:
        """For `match`. As in Java it covers the whole name, but as in librdkafka `^a` selects a prefix."""
        pattern = self.pattern or "|".join(map(re.escape, self.names))
        return re.compile(pattern if pattern.startswith("^") else rf"(?:{pattern})\z")

    def includes_topic(self, topic: str) -> bool:
        return bool(self.compile_pattern().match(topic))


def validate_kafka_destinations(source: str, settings: Settings) -> None:
    """Reject a destination that `source` would read, and one whose `key=input` cannot be honored."""
    selector = TopicSelector.from_url(Url.parse(source)) if get_scheme(source) == "kafka" else None
    for destination in settings.destinations:
        if get_scheme(destination.address) != "kafka":
            continue
        url, option = Url.parse(destination.address), f"--{destination.stream} {destination.label}"
        if not TopicSelector.from_url(url).is_single:
            raise UsageError(f"{option} must name one topic")
        if selector and selector.includes_topic(url.path):
            raise UsageError(f"{option} would be read as part of the input: choose another name")
        # Without --with-event, keys are redacted, and different ones would become equal.
        if url.query.get("key", "").lower() == "input" and not (
            destination.stream == "assignments" and settings.with_event
        ):
            raise UsageError(f"{option}: key=input is for --assignments together with --with-event")
